#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <deque>

#include "comm/transport/transport.hpp"

namespace ddpd {

/// Finds the parameters whose gradients are not finite on this rank, before a reduction spreads
/// that to all ranks. It never waits for a device, so a step's result may come some steps later.
/// worker/python/ddpd/_finite_check.py does the same where the native hooks do not reduce.
class FiniteCheck {
 public:
  struct BadGradient {
    uint64_t step;
    at::Tensor parameter;
  };

  /// Begins the check of a bucket, which holds the gradients of `parameters` in their order. For a
  /// dense one on the CPU, any thread may show the result the pieces that may be bad. For any
  /// other, call the result once, on this thread: it checks all of the bucket on the current
  /// stream.
  Inspect add(uint64_t step, const at::Tensor& bucket, std::vector<at::Tensor> parameters);

  /// Call one of these once the step's reductions are over.
  void end_step() { ended_ = buckets_.size(); }
  void abandon_step() { buckets_.resize(ended_); }

  /// Returns what has been found since the last call, in the order of the steps.
  std::vector<BadGradient> take();

 private:
  using Flags = std::vector<std::atomic<bool>>;  // for each parameter, whether it is bad

  struct Bucket {
    uint64_t step = 0;
    std::vector<at::Tensor> parameters;
    std::shared_ptr<Flags> flags;
    at::Tensor norms;  // in place of `flags`: on the host, the largest magnitude in each gradient
    std::shared_ptr<c10::Event> arrived;
  };

  static Inspect inspector_of(const at::Tensor& values, Bucket& bucket);
  static void enqueue_norms(const at::Tensor& values, Bucket& bucket);

  std::deque<Bucket> buckets_;
  size_t ended_ = 0;  // of those, whose steps have ended
};

}  // namespace ddpd
