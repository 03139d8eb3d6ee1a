#pragma once

#include <array>
#include <atomic>
#include <compare>
#include <cstddef>
#include <cstdint>

// The part of a region that says where a worker is, and what its last steps took.
namespace ddpd::region {

/// What a rank may wait in. The names are the values of the `source` label.
enum class Source : uint8_t { kNone, kGradients, kBuffers, kScript };
inline constexpr std::array kSourceNames{"", "gradients", "buffers", "script"};

/// The parts of a step. What is left of the whole is data loading, the optimizer and the like.
enum StepPart : size_t { kWhole, kForward, kBackward, kGradients, kBuffers, kScript, kStepParts };

constexpr size_t part_of(Source source) { return kBackward + static_cast<size_t>(source); }

inline constexpr size_t kMaxTracks = 32;
inline constexpr size_t kKeptSteps = 1024;

/// How far a rank has come with one model.
struct Position {
  uint64_t step : 44 = 0;
  uint64_t buckets : 20 = 0;  // of that step, which it has handed to the hook
  bool operator==(const Position&) const = default;
  std::strong_ordering operator<=>(const Position& other) const {
    return step != other.step ? uint64_t{step} <=> uint64_t{other.step}
                              : uint64_t{buckets} <=> uint64_t{other.buckets};
  }
};

struct Wait {
  uint32_t serial = 0;  // tells one long wait from many short ones
  uint16_t track = kMaxTracks;
  Source source = Source::kNone;
  uint8_t unused = 0;
  bool operator==(const Wait&) const = default;
};

struct Track {
  std::atomic<uint64_t> model;  // the same on all ranks of a model's group; 0 if the track is free
  std::atomic<Position> position;
};

struct Progress {
  std::atomic<uint64_t> beats;  // stops when the process is stopped or frozen
  std::atomic<Wait> wait;
  std::atomic<uint32_t> stacks_wanted;  // the one word that the daemon writes
  std::array<Track, kMaxTracks> tracks;
  /// A ring, in nanoseconds. An entry is complete before `steps` counts it.
  std::atomic<uint64_t> steps;
  std::array<std::array<std::atomic<uint64_t>, kStepParts>, kKeptSteps> last_steps;
};

static_assert(std::atomic<Position>::is_always_lock_free && std::atomic<Wait>::is_always_lock_free);

}  // namespace ddpd::region
