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
  /// dense bucket on the CPU it returns a function, which must be shown all its values. Any other
  /// is checked on the current stream.
  Inspect add(const at::Tensor& bucket, std::vector<at::Tensor> parameters);

  /// Call one of these once the step's reductions are over.
  void end_step(uint64_t step);
  void abandon_step() { open_ = {}; }

  /// Returns what has been found since the last call, in the order of the steps.
  std::vector<BadGradient> take();

 private:
  // One flag for each parameter of a bucket. A communication thread may set them.
  using Flags = std::vector<std::atomic<bool>>;

  struct Step {
    uint64_t number = 0;
    std::vector<std::pair<std::vector<at::Tensor>, std::shared_ptr<Flags>>> inspected;
    std::vector<at::Tensor> parameters;  // of the other buckets
    std::vector<at::Tensor> norms;       // the largest magnitude in the gradient of each
    at::Tensor norms_on_host;
    std::shared_ptr<c10::Event> arrived;
  };

  Inspect inspector_of(const at::Tensor& bucket, std::vector<at::Tensor> parameters);
  void enqueue_norms(const at::Tensor& bucket, const std::vector<at::Tensor>& parameters);

  Step open_;
  std::deque<Step> ended_;
};

}  // namespace ddpd
