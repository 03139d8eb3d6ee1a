#pragma once

#include <atomic>

#include "hooks/hook.hpp"
#include "metrics/meter/abi.h"

namespace ddpd {

/// One bucket, from when the hook gets it until its result is usable. It holds no tensor and no
/// Python object, so any thread may drop the last reference.
class Flight {
 public:
  /// ddpd_wait_end() must follow when the hook has returned.
  Flight(uint32_t model, const std::string& hook, size_t gradient_bytes)
      : number_(ddpd_bucket_begin(model, hook.c_str(), gradient_bytes)) {}

  /// A future wakes its waiters before it runs its callbacks, so both the callback and the reducer
  /// call this.
  void land(bool failed) {
    if (has_landed_) return;
    ddpd_bucket_land(number_, receipt.op.c_str(),
                     receipt.sent_bytes ? static_cast<int64_t>(*receipt.sent_bytes) : -1,
                     receipt.compressed.has_value() ? 1 : 0, failed ? 1 : 0);
    has_landed_ = true;
  }

  Receipt receipt;

 private:
  uint64_t number_;
  std::atomic<bool> has_landed_ = false;
};

}  // namespace ddpd
