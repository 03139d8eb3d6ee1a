#pragma once

#include <atomic>

#include "hooks/hook.hpp"

namespace ddpd {

struct HookLabels {
  std::string model;
  std::string hook;
};

/// One bucket, from when the hook gets it until its result is usable. It holds no tensor and no
/// Python object, so any thread may drop the last reference.
class Flight {
 public:
  Flight(std::shared_ptr<const HookLabels> labels, size_t gradient_bytes);

  /// Records it, the first time. A future wakes its waiters before it runs its callbacks, so both
  /// the callback and the reducer call this. Returns when it landed.
  uint64_t land(bool failed);

  /// For a failure that shows only after the future has completed.
  void count_error() const;

  uint64_t started_ns() const { return started_; }

  Receipt receipt;

 private:
  std::shared_ptr<const HookLabels> labels_;
  size_t gradient_bytes_;
  uint64_t started_;
  std::atomic<uint64_t> landed_ = 0;
};

}  // namespace ddpd
