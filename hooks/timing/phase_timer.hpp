#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <memory>

namespace ddpd {

/// Whether the autograd engine is running this thread. A rank in join() calls hooks outside it.
bool in_backward();

/// Times one model's forward and backward passes, without the time that they wait for other ranks.
class PhaseTimer : public std::enable_shared_from_this<PhaseTimer> {
 public:
  explicit PhaseTimer(std::string model) : model_(std::move(model)) {}

  void forward_started();

  /// The backward pass starts when the engine reaches one of `outputs`.
  void forward_ended(const std::vector<at::Tensor>& outputs);

  /// From the hook, for a backward pass that came by other outputs than those we know.
  void bucket_ready();

  /// When backward had nothing left to compute, and began to wait; 0 before that.
  uint64_t compute_ended_ns() const { return compute_ended_; }

 private:
  class OnBackward;

  /// The monotonic clock, stopped while the process waits for communication.
  static uint64_t busy_ns();

  void backward_started(uint64_t at_busy_ns);
  void observe(const char* phase, uint64_t since_busy_ns) const;

  std::string model_;
  // Atomic, because the engine has a thread for each device.
  std::atomic<uint64_t> forward_started_ = 0;
  std::atomic<uint64_t> forward_ended_ = 0;
  std::atomic<uint64_t> compute_ended_ = 0;
  std::atomic<int> graph_task_ = -1;  // of the backward pass that is running
};

}  // namespace ddpd
