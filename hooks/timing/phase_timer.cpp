#include "hooks/timing/phase_timer.hpp"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>

#include "metrics/record/series.hpp"

namespace ddpd {

using torch::autograd::get_current_graph_task_id;

bool in_backward() { return get_current_graph_task_id() != -1; }

class PhaseTimer::OnBackward final : public torch::autograd::FunctionPreHook {
 public:
  explicit OnBackward(std::weak_ptr<PhaseTimer> timer) : timer_(std::move(timer)) {}

  torch::autograd::variable_list operator()(
      const torch::autograd::variable_list& gradients) override {
    if (const auto timer = timer_.lock(); timer && in_backward())
      timer->backward_started(busy_ns());
    return gradients;
  }

  // Compiled autograd refuses a hook that lacks this. With it, the hook is left out of the graph.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*args*/) const override {}

 private:
  std::weak_ptr<PhaseTimer> timer_;
};

uint64_t PhaseTimer::busy_ns() { return monotonic_ns() - ddpd_waited_ns(); }

void PhaseTimer::forward_started() {
  if (!in_backward()) graph_task_ = -1;  // the last one may have ended in an exception
  forward_started_ = busy_ns();
}

void PhaseTimer::forward_ended(const std::vector<at::Tensor>& outputs) {
  // An evaluation is no part of a training step.
  if (!at::GradMode::is_enabled()) return;
  observe("forward", forward_started_);
  for (const at::Tensor& output : outputs) {
    if (!output.defined() || !output.grad_fn()) continue;
    // An output that the model keeps between steps must not collect hooks.
    auto& hooks = output.grad_fn()->pre_hooks();
    if (std::ranges::none_of(hooks, [](const auto& hook) {
          return dynamic_cast<OnBackward*>(hook.get()) != nullptr;
        }))
      hooks.push_back(std::make_unique<OnBackward>(weak_from_this()));
  }
  forward_ended_ = busy_ns();
}

void PhaseTimer::bucket_ready() {
  if (graph_task_ == -1 && forward_ended_ != 0 && in_backward()) backward_started(forward_ended_);
}

// The engine runs its callbacks in order once the graph is done. Ours comes before the reducer's,
// which waits for the buckets, and the one that ours adds comes after it.
void PhaseTimer::backward_started(uint64_t at_busy_ns) {
  if (graph_task_.exchange(get_current_graph_task_id()) == get_current_graph_task_id()) return;
  compute_ended_ = 0;
  forward_ended_ = 0;
  auto& engine = torch::autograd::Engine::get_default_engine();
  engine.queue_callback([self = shared_from_this(), at_busy_ns, &engine] {
    self->compute_ended_ = monotonic_ns();
    engine.queue_callback([self, at_busy_ns] {
      self->observe("backward", at_busy_ns);
      self->graph_task_ = -1;
    });
  });
}

void PhaseTimer::observe(const char* phase, uint64_t since_busy_ns) const {
  // A wait on another thread is taken off in one piece, and may have begun before this phase.
  Series(Family::kPhaseDuration, {model_.c_str(), phase})
      .observe(std::max(busy_ns(), since_busy_ns) - since_busy_ns);
}

}  // namespace ddpd
