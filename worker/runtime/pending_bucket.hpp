#pragma once

#include <atomic>

#include "comm/c10d/reduce_request.hpp"
#include "metrics/meter/abi.h"

namespace ddpd {

/// Times one bucket, from the call of its hook until its result is usable. It holds no tensor and
/// no Python object, so any thread may drop the last reference.
class PendingBucket {
 public:
  /// The call of the hook counts as a wait, so call ddpd_wait_end() when it has returned.
  PendingBucket(uint32_t model, const std::string& hook, size_t gradient_bytes)
      : number_(ddpd_bucket_begin(model, hook.c_str(), gradient_bytes)) {}

  /// Records the bucket's latency and `stats`; only the first call counts. A future wakes its
  /// waiters before it runs its callbacks, so both the callback and the waiter call this.
  void complete(bool failed) {
    if (is_complete_) return;
    ddpd_bucket_complete(
        number_, stats.op.c_str(), stats.sent_bytes ? static_cast<int64_t>(*stats.sent_bytes) : -1,
        stats.held_for.count(), stats.compressed.has_value() ? 1 : 0, failed ? 1 : 0);
    is_complete_ = true;
  }

  bool is_complete() const { return is_complete_; }

  ReduceStats stats;

 private:
  uint64_t number_;
  std::atomic<bool> is_complete_ = false;
};

}  // namespace ddpd
