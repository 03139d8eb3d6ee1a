#pragma once

#include "metrics/export/measurements.hpp"
#include "metrics/export/progress_sample.hpp"
#include "metrics/export/step_log.hpp"
#include "protocol/region.hpp"

namespace ddpd {

/// A worker's status flags, which are cheap to read from its region.
struct WorkerFlags {
  uint32_t milestones = 0;
  bool has_stepped = false;
  uint64_t failed_ns = 0;  // when the worker reported a failure, on the monotonic clock
  bool has_spawned_ranks = false;
  uint64_t ended_ns = 0;  // when its script ended, on that clock
  PeerError peer_error = PeerError::kNone;
};

/// Reads one region as untrusted input. Whatever the worker writes there, labels are valid text
/// that never changes, and counts never fall. Not thread-safe.
class RegionReader {
 public:
  explicit RegionReader(region::Region& region) : region_(&region) {}

  Measurements read();
  /// Adds the steps since the last call. Call it often: the region keeps only the last few.
  void read_steps(StepLog& log);
  /// Returns the steps since the last call, and the number of the first in this region.
  std::pair<uint64_t, std::vector<Steps>> take_steps() { return steps_after(steps_taken_); }

  /// Sums the steps of the last few seconds, and at least one.
  Steps recent_steps() const;

  /// Returns the worker's reports since the last call, without those that have been overwritten.
  std::vector<std::string> take_reports();

  ProgressSample sample() const;
  WorkerFlags flags() const;

  /// The answer comes in a later sample().
  void ask_for_line() { ++region_->script.line_request.wanted; }

  void ask_for_stacks() { ++region_->script.stacks_request.wanted; }

  /// Returns none until the latest request has been answered.
  std::optional<std::string> stacks() const;

  /// Returns false if the worker has nothing to hand over, or has done so.
  bool ask_for_handover();
  region::Handover handover() const { return region_->script.handover; }

 private:
  template <typename Value>
  struct Slot {
    SeriesKey key;
    Value highest{};
  };

  Steps step_at(uint64_t number) const;
  std::pair<uint64_t, std::vector<Steps>> steps_after(uint64_t& cursor) const;

  region::Region* region_;
  std::map<size_t, Slot<Distribution>> histograms_;
  std::map<size_t, Slot<uint64_t>> scalars_;
  uint64_t dropped_ = 0;
  uint64_t steps_read_ = 0;
  uint64_t steps_taken_ = 0;
  uint64_t report_bytes_taken_ = 0;
};

}  // namespace ddpd
