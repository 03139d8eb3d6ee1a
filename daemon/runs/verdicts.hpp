#pragma once

#include <array>
#include <cstdint>
#include <ranges>
#include <string>
#include <vector>

// What ddpd concludes about a running job, besides stalls. docs/diagnosis.md has the methods.
namespace ddpd {

struct Straggler {
  /// Where it loses the most time.
  enum Cause : uint8_t { kForward, kBackward, kData, kOptimizer, kGc, kOther };
  static constexpr std::array kCauseNames{"forward",   "backward", "data",
                                          "optimizer", "gc",       "other"};

  int rank = 0;
  Cause cause = kOther;
  double excess = 0;                 // extra busy seconds per step
  double ratio = 0;                  // `excess` over the median rank's busy time
  bool is_by_forward_alone = false;  // and then both figures are of the forward pass

  const char* cause_name() const { return kCauseNames[cause]; }
  const char* phase_name() const { return cause <= kBackward ? cause_name() : "rest"; }
};

/// Consecutive steps in which one rank was a straggler. Steps count from 0 in each attempt.
struct Episode {
  Straggler straggler;
  std::string host;
  int attempt = 0;
  uint64_t first_step = 0;
  uint64_t last_step = 0;
  double seconds_lost = 0;  // by the whole job, in waiting for it
  bool is_over = false;

  bool is_same_as(const Episode& other) const {
    return straggler.rank == other.straggler.rank && attempt == other.attempt &&
           first_step == other.first_step;
  }
};

/// Replaces an earlier state of the episode, or else adds it.
inline void merge_episode(std::vector<Episode>& episodes, const Episode& episode) {
  for (Episode& known : std::views::reverse(episodes)) {
    if (known.straggler.rank != episode.straggler.rank) continue;
    if (!known.is_same_as(episode)) break;
    if (!known.is_over) known = episode;
    return;
  }
  episodes.push_back(episode);
}

/// A fault that the guard has found.
struct Finding {
  enum Kind : uint8_t { kNonFinite, kDiverged, kUnreduced };
  static constexpr std::array kKindNames{"non_finite", "diverged", "unreduced"};

  Kind kind = kNonFinite;
  std::vector<int> ranks;
  bool singles_out_ranks = false;  // otherwise `ranks` are just all that are affected
  int attempt = 0;
  uint64_t step = 0;
  std::string model;
  std::string parameter;  // empty if it is unknown
  std::string detail;     // all of it, in words
};

}  // namespace ddpd
