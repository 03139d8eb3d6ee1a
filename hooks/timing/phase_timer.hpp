#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>

#include "metrics/meter/abi.h"
#include "metrics/meter/meter.hpp"

namespace ddpd {

/// One model in the meter, which it tells where the forward and backward passes begin and end.
class PhaseTimer : public std::enable_shared_from_this<PhaseTimer> {
 public:
  PhaseTimer(const std::string& name, const std::string& group);
  PhaseTimer(const PhaseTimer&) = delete;
  PhaseTimer& operator=(const PhaseTimer&) = delete;
  ~PhaseTimer() { ddpd_model_close(number_); }

  uint32_t number() const { return number_; }
  const std::string& label() const { return label_; }
  void note(meter::Moment moment) const { ddpd_model_note(number_, static_cast<uint32_t>(moment)); }

  void forward_started();
  /// The backward pass starts when the engine reaches one of `outputs`.
  void forward_ended(const std::vector<at::Tensor>& outputs);
  /// From the hook, for a backward pass that came by other outputs than those we know.
  void bucket_ready();
  /// The reducer is about to wait when the current pass ends, which may be one within backward.
  void last_bucket_ready();

 private:
  class OnBackward;

  void backward_started(meter::Moment how);

  uint32_t number_;
  std::string label_;
  // Atomic, because the engine has a thread for each device.
  std::atomic<bool> awaits_backward_ = false;
  std::atomic<int> graph_task_ = -1;  // of the backward pass that is running
};

}  // namespace ddpd
