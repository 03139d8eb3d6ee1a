#pragma once

#include <memory>

#include "common/unique_fd.hpp"
#include "metrics/export/measurements.hpp"
#include "metrics/record/region.hpp"

namespace ddpd {

/// Makes one worker's region, and reads it as untrusted input. Whatever the worker writes there,
/// labels are valid text that never changes, and counts never fall. Not thread-safe.
class RegionReader {
 public:
  RegionReader();

  int fd() const { return fd_.get(); }

  /// The value of DDPD_REGION for a worker that inherits fd() as `inherited_fd`.
  std::string address(int inherited_fd) const;

  Measurements read();

  /// When the worker said that it was failing, on the monotonic clock; otherwise 0.
  uint64_t failed_ns() const { return region_->failed_monotonic_ns.load(); }

 private:
  template <typename Value>
  struct Slot {
    SeriesKey key;
    Value highest{};
  };
  struct Unmap {
    void operator()(region::Region* mapped) const;
  };

  UniqueFd fd_;
  std::unique_ptr<region::Region, Unmap> region_;
  std::map<size_t, Slot<Distribution>> histograms_;
  std::map<size_t, Slot<uint64_t>> scalars_;
  uint64_t dropped_ = 0;
};

}  // namespace ddpd
