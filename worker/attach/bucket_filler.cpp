#include "worker/attach/bucket_filler.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/ScalarOps.h>

#include "comm/compat/reducer.hpp"
#include "comm/tensor/intra_op.hpp"
#include "common/warn.hpp"

namespace ddpd {
namespace {

constexpr size_t kMinValuesPerThread = 32768;  // as in ATen

// Writes the same bits as the reducer's own scaled copy. Returns true if it has seen that all
// values are finite.
bool copy_scaled(at::Tensor& view, const at::Tensor& gradient, double scale) {
  const std::optional<DType> type = view.is_cpu() ? real_dtype_of(view) : std::nullopt;
  if (!type) {
    at::mul_out(view, gradient, at::native::wrapped_scalar_tensor(scale));
    return false;
  }
  auto* to = static_cast<std::byte*>(view.data_ptr());
  const auto* from = static_cast<const std::byte*>(gradient.const_data_ptr());
  const size_t count = view.numel();
  const size_t parts = std::clamp<size_t>(count / kMinValuesPerThread, 1, at::get_num_threads());
  std::atomic<bool> is_finite = true;
  const auto copy_part = [&](size_t part) {
    const size_t first = count * part / parts;
    const size_t offset = first * size_of(*type);
    if (!kernels().convert(*type, to + offset, *type, from + offset,
                           (count * (part + 1) / parts) - first, scale)) {
      is_finite = false;
    }
  };
  if (parts == 1) {
    copy_part(0);
  } else {
    on_intra_op_threads(parts, copy_part);
  }
  return is_finite;
}

}  // namespace

BucketFiller::BucketFiller(c10d::Reducer& reducer, const TrainingSession& session)
    : reducer_(reducer),
      session_(session),
      traits_(compat::traits_of(reducer)),
      gradients_(traits_.parameters),
      stand_in_gradient_(at::detail::empty_cpu({0}, at::kFloat)),
      stand_in_view_(at::detail::empty_cpu({0}, at::kFloat)) {}

void BucketFiller::attach() {
  if (!traits_.copies_each_gradient) return;
  compat::wrap_autograd_hooks(
      reducer_, [this](size_t index, c10::function_ref<void()> hook) { on_gradient(index, hook); });
}

void BucketFiller::on_gradient(size_t index, c10::function_ref<void()> reducers_hook) {
  if (compat::awaits_first_gradient(reducer_)) begin_backward();
  const Input input = best_input();
  const auto slot =
      input == Input::kUnscaled ? std::nullopt : compat::slot_to_fill(reducer_, index);
  if (!slot) return reducers_hook();

  Gradient& own = gradients_[index];
  if (is_watching_ && !slot->has_other_autograd_hooks)
    own.watched = WatchedTensor(slot->gradient, /*compares_values=*/script_ == Script::kUnknown);
  if (input == Input::kScattered && own.watched.is_set()) {
    own.form = Input::kScattered;
  } else {
    fill_scaled(own, slot->gradient, slot->view);
  }

  if (traits_.gradients_are_views) {
    slot->gradient = slot->view;  // as the reducer would have done; it now finds nothing to copy
    return reducers_hook();
  }
  hidden_.emplace(*slot);
  swap_with_stand_ins();
  const auto restore = c10::make_scope_exit([this] {
    swap_with_stand_ins();
    hidden_.reset();
  });
  reducers_hook();
}

void BucketFiller::begin_backward() {
  forget_gradients();
  update_pause();
  const Input input = session_.best_input(compat::group_of(reducer_), traits_.device);
  const bool may_scatter = traits_.device.is_cpu() && !traits_.gradients_are_views &&
                           !traits_.may_skip_buckets && input != Input::kUnscaled &&
                           compat::skips_copy_to_gradients(reducer_) == skips_copy_;
  postpones_ = may_scatter && input == Input::kScattered && script_ == Script::kLeavesGradients &&
               steps_to_pause_ == 0;
  is_watching_ = postpones_ || (may_scatter && script_ == Script::kUnknown);
}

// Goes by the step that has just ended.
void BucketFiller::update_pause() {
  if (postpones_ && 2 * bytes_in_place_ < dense_bytes_) {
    steps_to_pause_ = next_pause_;
    next_pause_ *= 2;
  } else if (postpones_) {
    next_pause_ = std::max(next_pause_ - 1, kShortestPause);
  } else if (steps_to_pause_ > 0) {
    --steps_to_pause_;
  }
  dense_bytes_ = bytes_in_place_ = 0;
}

BucketFiller::Input BucketFiller::best_input() const {
  const Input input = session_.best_input(compat::group_of(reducer_), traits_.device);
  return postpones_ ? input : std::min(input, Input::kScaled);
}

void BucketFiller::fill_scaled(Gradient& own, const at::Tensor& gradient, at::Tensor& view) {
  own.is_finite = copy_scaled(view, gradient, 1.0 / compat::await_divisor(reducer_));
  own.form = Input::kScaled;
}

void BucketFiller::swap_with_stand_ins() {
  if (!hidden_) return;
  std::swap(hidden_->gradient, stand_in_gradient_);
  std::swap(hidden_->view, stand_in_view_);
}

// A bucket's places can be in different forms. The reducer fills those of unused parameters itself,
// and a switch of hooks takes effect only at a step's first full bucket.
void BucketFiller::complete(size_t bucket, ReduceRequest& request) {
  const Input input = best_input();
  postpones_ = input == Input::kScattered;
  request.is_postponed = postpones_;
  if (request.tensor.is_sparse()) return;
  dense_bytes_ += request.tensor.nbytes();

  const compat::BucketLayout layout = compat::layout_of(reducer_, bucket);
  const auto are_all = [&](Input form) {
    return std::ranges::all_of(layout.indices,
                               [&](size_t index) { return gradients_[index].form == form; });
  };
  if (are_all(Input::kUnscaled)) return;
  if (postpones_ && are_all(Input::kScattered)) {
    std::vector<at::Tensor> parts;
    parts.reserve(layout.indices.size());
    for (const size_t index : layout.indices) parts.push_back(gradients_[index].watched.tensor());
    request.scattered = std::make_shared<ScatteredTensor>(parts, request.tensor);
    scattered_.emplace_back(bucket, request.scattered);
    return;
  }

  const at::NoGradGuard no_grad;
  const bool scales = input != Input::kUnscaled;
  request.is_finite = scales;
  for (size_t place = 0; place < layout.indices.size(); ++place) {
    Gradient& own = gradients_[layout.indices[place]];
    at::Tensor& view = layout.views[place];
    if (scales && own.form != Input::kScaled) {
      fill_scaled(own, own.form == Input::kScattered ? own.watched.tensor() : view, view);
    } else if (!scales && own.form == Input::kScattered) {
      view.copy_(own.watched.tensor());
    } else if (!scales && own.form == Input::kScaled) {
      view.div_(request.scale);
    }
    request.is_finite = request.is_finite && own.is_finite;
  }
  if (scales) request.scale = 1;
}

void BucketFiller::check_gradients() {
  if (std::ranges::none_of(gradients_, &WatchedTensor::is_set, &Gradient::watched)) return;
  const bool has_changed =
      std::ranges::any_of(gradients_, &WatchedTensor::has_changed, &Gradient::watched);
  if (has_changed && !scattered_.empty()) {
    warn_once(
        "the script has changed a gradient in the middle of backward, after DDP had taken it. "
        "Plain DDP discards such a change, but this step averages it in. Later steps discard it");
  }
  script_ = has_changed ? Script::kChangesGradients : Script::kLeavesGradients;
  for (const auto& [bucket, scattered] : scattered_) {
    if (!is_exclusive(compat::layout_of(reducer_, bucket))) scattered->gather();
  }
}

// Whether each parameter still has the gradient that was scattered, and no other tensor shares its
// memory. Autograd can give two parameters the same memory, which must not be averaged twice.
bool BucketFiller::is_exclusive(const compat::BucketLayout& layout) const {
  constexpr size_t kOwners = 2;  // the gradient, and the ScatteredTensor
  for (size_t place = 0; place < layout.indices.size(); ++place) {
    const WatchedTensor& gradient = gradients_[layout.indices[place]].watched;
    if (gradient.has_changed() || !layout.parameters[place].grad().is_same(gradient.tensor()) ||
        gradient.tensor().storage().use_count() != kOwners) {
      return false;
    }
  }
  return true;
}

void BucketFiller::forget_gradients() {
  std::ranges::fill(gradients_, Gradient{});
  scattered_.clear();
}

void BucketFiller::set_result(const ReduceStats* stats) {
  const bool is_in_place = stats != nullptr && stats->is_in_parts;
  if (is_in_place) bytes_in_place_ += stats->sent_bytes.value_or(0);
  if (is_in_place == skips_copy_) return;
  skips_copy_ = is_in_place;
  compat::skips_copy_to_gradients(reducer_) = is_in_place;
}

}  // namespace ddpd
