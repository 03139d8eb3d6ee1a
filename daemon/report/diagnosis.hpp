#pragma once

#include "daemon/report/run_record.hpp"

namespace ddpd {

/// A step's time in seconds, in parts that add up to it.
struct Breakdown {
  enum Part { kForward, kBackward, kRest, kTransfer, kLateness, kParts };
  static constexpr std::array<const char*, kParts> kKeys{"forward", "backward", "rest", "transfer",
                                                         "late_rank"};
  static constexpr std::array<const char*, kParts> kNames{
      "forward", "backward", "data loading, optimizer and the rest", "unhidden transfer",
      "waiting for a late rank"};

  /// `least_wait` is that of the rank that came last, which has waited for nothing but the
  /// transfer.
  static Breakdown of(const Steps& steps, double least_wait);
  double whole() const;

  std::array<double, kParts> seconds{};
};

struct Straggler {
  int rank = 0;
  Breakdown::Part phase = Breakdown::kRest;
  double excess = 0;  // seconds in each step
  double ratio = 0;   // of that to the time that a typical rank is busy
};

/// Where a run's time went, and whose fault that is. docs/diagnosis.md has the method.
struct Diagnosis {
  static constexpr size_t kFewestSteps = 8;

  explicit Diagnosis(const RunRecord& run);

  uint64_t steps = 0;
  Breakdown overall;                     // the mean over ranks
  std::map<int, Breakdown> ranks;        // that have made steps
  std::map<uint64_t, Breakdown> course;  // the mean over ranks, from each of these steps on
  double hook_wait = 0;                  // the most of a step's transfer that can be the hook's
  bool could_compare = false;
  std::vector<Straggler> stragglers;  // the worst first
  double bytes_per_second = 0;        // of the rank that has achieved most; 0 if it is not known
};

/// A few plain sentences.
std::vector<std::string> verdict_of(const RunRecord& run, const Diagnosis& diagnosis);

}  // namespace ddpd
