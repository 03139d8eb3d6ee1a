#pragma once

#include "metrics/export/measurements.hpp"
#include "metrics/export/step_log.hpp"
#include "protocol/region.hpp"

namespace ddpd {

/// A worker's status flags, which are cheap to read from its region.
struct WorkerFlags {
  uint32_t milestones = 0;
  bool has_stepped = false;
  uint64_t failed_ns = 0;  // when the worker reported a failure, on the monotonic clock
  bool has_spawned_ranks = false;
};

/// How far a worker has come in one process group. See region::GroupSlot.
struct GroupPosition {
  int rank = 0;
  int size = 0;
  uint64_t sequence = 0;
  uint64_t last_ops = 0;
};

/// The collective that a worker waits for. See region::AwaitedCollective.
struct Awaited {
  region::Op op = region::Op::kNone;
  uint64_t group = 0;
  std::string group_label;
  uint64_t sequence = 0;
  int peer = -1;
};

/// A sample of a worker's heartbeat, current wait, and position in each model and group.
struct ProgressSample {
  uint64_t beats = 0;
  uint64_t progress = 0;  // changes whenever the worker finishes a step
  region::Wait wait;
  uint64_t awaited_model = 0;
  std::map<uint64_t, region::StepPosition> positions;  // by model
  Awaited collective;
  std::map<uint64_t, GroupPosition> groups;  // by key
};

/// Reads one region as untrusted input. Whatever the worker writes there, labels are valid text
/// that never changes, and counts never fall. Not thread-safe.
class RegionReader {
 public:
  explicit RegionReader(region::Region& region) : region_(&region) {}

  Measurements read();
  /// Adds the steps since the last call. Call it often: the region keeps only the last few.
  void read_steps(StepLog& log);
  ProgressSample sample() const;
  void ask_for_stacks() { ++region_->progress.stacks_wanted; }

  WorkerFlags flags() const {
    return {region_->milestones, region_->progress_unix_ns != 0, region_->failed_monotonic_ns};
  }

 private:
  template <typename Value>
  struct Slot {
    SeriesKey key;
    Value highest{};
  };

  region::Region* region_;
  std::map<size_t, Slot<Distribution>> histograms_;
  std::map<size_t, Slot<uint64_t>> scalars_;
  uint64_t dropped_ = 0;
  uint64_t steps_read_ = 0;
};

}  // namespace ddpd
