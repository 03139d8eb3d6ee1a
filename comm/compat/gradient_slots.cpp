#include "comm/compat/gradient_slots.hpp"

#include <torch/csrc/autograd/function_hook.h>

#include "comm/compat/private_member.hpp"
#include "comm/compat/reducer.hpp"

namespace ddpd::compat {

struct OptimizerInBackward {
  using Pointer = bool c10d::Reducer::*;
  friend Pointer member_of(OptimizerInBackward);
};
template struct Expose<OptimizerInBackward, &c10d::Reducer::optim_in_backward_>;

struct SetDivideFactor {
  using Pointer = void (c10d::Reducer::*)();
  friend Pointer member_of(SetDivideFactor);
};
template struct Expose<SetDivideFactor, &c10d::Reducer::set_divide_factor>;

namespace {

using torch::autograd::variable_list;

struct Internals : c10d::Reducer {
  using Reducer::buckets_;
  using Reducer::expect_autograd_hooks_;
  using Reducer::gradient_as_bucket_view_;
  using Reducer::has_marked_unused_parameters_;
  using Reducer::hooks_;
  using Reducer::is_multi_device_module_;
  using Reducer::numGradHooksTriggeredMapPerIteration_;
  using Reducer::params_;
  using Reducer::skip_all_reduce_unused_params_;
  using Reducer::static_graph_;
  using Reducer::variable_locators_;
};

// Torch 2.10 lacks this option. With it, the reducer reads the gradients when a bucket is full.
template <typename Reducer>
struct BatchedCopy : Reducer {
  static bool is_on(const Reducer& reducer) {
    if constexpr (requires { &BatchedCopy::batched_grad_copy_; }) {
      return reducer.*&BatchedCopy::batched_grad_copy_;
    } else {
      return false;
    }
  }
};

class WrappedHook final : public torch::autograd::FunctionPostHook {
 public:
  WrappedHook(std::unique_ptr<FunctionPostHook> inner, size_t index, GradientHook outer)
      : inner_(std::move(inner)), index_(index), outer_(std::move(outer)) {}

  variable_list operator()(const variable_list& outputs, const variable_list& inputs) override {
    variable_list result;
    outer_(index_, [&] { result = (*inner_)(outputs, inputs); });
    return result;
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
    inner_->compiled_args(args);
  }

 private:
  std::unique_ptr<FunctionPostHook> inner_;
  size_t index_;
  GradientHook outer_;
};

// A static graph's parameter is ready at the last call of its hook, and never in the first step.
bool is_ready_at_this_call(const c10d::Reducer& reducer, size_t index) {
  if (!(reducer.*&Internals::static_graph_)) return true;
  const auto& calls_left = reducer.*&Internals::numGradHooksTriggeredMapPerIteration_;
  const auto found = calls_left.find(index);
  return found != calls_left.end() && found->second == 1;
}

// Equal dispatch keys rule out sparse tensors, subclasses, and lazy negation or conjugation.
bool has_same_layout(const at::Tensor& gradient, const at::Tensor& view) {
  if (gradient.key_set() != view.key_set() || gradient.dtype() != view.dtype() ||
      gradient.device() != view.device() || gradient.sizes() != view.sizes()) {
    return false;
  }
  for (int64_t dim = 0; dim < view.dim(); ++dim) {
    if (view.size(dim) > 1 && gradient.stride(dim) != view.stride(dim)) return false;
  }
  return true;
}

}  // namespace

void wrap_autograd_hooks(c10d::Reducer& reducer, const GradientHook& hook) {
  // The reducer knows each hook by its address.
  for (size_t index = 0; auto& [key, accumulator] : reducer.*&Internals::hooks_) {
    for (auto& installed : accumulator->post_hooks()) {
      if (reinterpret_cast<uintptr_t>(installed.get()) != key) continue;
      installed = std::make_unique<WrappedHook>(std::move(installed), index, hook);
      key = reinterpret_cast<uintptr_t>(installed.get());
      break;
    }
    ++index;
  }
}

ReducerTraits traits_of(const c10d::Reducer& reducer) {
  return {.parameters = (reducer.*&Internals::params_).size(),
          .device = (reducer.*&Internals::params_).front().device(),
          .gradients_are_views = reducer.*&Internals::gradient_as_bucket_view_,
          .may_skip_buckets = reducer.*&Internals::skip_all_reduce_unused_params_,
          .copies_each_gradient = !(reducer.*&Internals::is_multi_device_module_) &&
                                  !BatchedCopy<c10d::Reducer>::is_on(reducer)};
}

bool awaits_first_gradient(const c10d::Reducer& reducer) {
  return reducer.*&Internals::expect_autograd_hooks_ &&
         !(reducer.*&Internals::has_marked_unused_parameters_);
}

std::optional<GradientSlot> slot_to_fill(c10d::Reducer& reducer, size_t index) {
  using torch::distributed::autograd::ThreadLocalDistAutogradContext;
  if (!(reducer.*&Internals::expect_autograd_hooks_) || !is_ready_at_this_call(reducer, index) ||
      at::GradMode::is_enabled() || ThreadLocalDistAutogradContext::getContextPtr() != nullptr) {
    return std::nullopt;
  }
  const auto& place = (reducer.*&Internals::variable_locators_)[index];
  auto& bucket = (reducer.*&Internals::buckets_)[place.bucket_index];
  if (bucket.expect_sparse_gradient || bucket.pending == 0) return std::nullopt;

  at::Tensor& gradient = bucket.variables[place.intra_bucket_index].mutable_grad();
  at::Tensor& view = bucket.bucket_views_in[place.intra_bucket_index];
  if (!gradient.defined() || gradient.requires_grad() || !has_same_layout(gradient, view) ||
      gradient.is_alias_of(view)) {
    return std::nullopt;
  }
  const auto& accumulator = (reducer.*&Internals::hooks_)[index].second;
  return GradientSlot{gradient, view, accumulator->post_hooks().size() > 1};
}

int await_divisor(c10d::Reducer& reducer) {
  (reducer.*member_of(SetDivideFactor{}))();
  return divisor_of(reducer);
}

BucketLayout layout_of(c10d::Reducer& reducer, size_t bucket) {
  auto& found = (reducer.*&Internals::buckets_).at(bucket);
  return {found.variables, found.variable_indices, found.bucket_views_in};
}

bool& skips_copy_to_gradients(c10d::Reducer& reducer) {
  return reducer.*member_of(OptimizerInBackward{});
}

}  // namespace ddpd::compat
