#pragma once

#include "common/sealed_memory.hpp"
#include "metrics/export/measurements.hpp"
#include "metrics/record/region.hpp"

namespace ddpd {

/// The little that can be read from a region in a moment.
struct Pulse {
  uint32_t milestones = 0;
  bool has_stepped = false;
  uint64_t failed_ns = 0;  // when the worker said that it was failing, on the monotonic clock
};

/// Makes one worker's region, and reads it as untrusted input. Whatever the worker writes there,
/// labels are valid text that never changes, and counts never fall. Not thread-safe.
class RegionReader {
 public:
  RegionReader();

  const SealedMemory& memory() const { return memory_; }

  Measurements read();

  Pulse pulse() const {
    return {region_->milestones, region_->progress_unix_ns != 0, region_->failed_monotonic_ns};
  }

 private:
  template <typename Value>
  struct Slot {
    SeriesKey key;
    Value highest{};
  };

  SealedMemory memory_{"ddpd-metrics", sizeof(region::Region)};
  region::Region* region_ = static_cast<region::Region*>(memory_.data());
  std::map<size_t, Slot<Distribution>> histograms_;
  std::map<size_t, Slot<uint64_t>> scalars_;
  uint64_t dropped_ = 0;
};

}  // namespace ddpd
