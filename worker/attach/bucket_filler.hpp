#pragma once

#include <c10/util/ScopeExit.h>

#include "comm/compat/gradient_slots.hpp"
#include "worker/attach/watched_tensor.hpp"
#include "worker/runtime/training_session.hpp"

namespace ddpd {

/// Puts gradients into DDP's buckets in the reducer's place, in the form that costs least.
///
/// Under any hook, the reducer copies each gradient into a bucket unscaled, and copies the result
/// back. For a plain allreduce this class does one of two things instead:
///
/// - It scales the gradient while it copies it, as the reducer does without a hook.
/// - If the ranks share memory, it copies nothing. The gradients are averaged where they are, once
///   backward has been computed. That is when the reducer would have overwritten them, so a script
///   sees the same tensors with the same values at the same times.
///
/// Each rank chooses for itself, since the others cannot tell the difference.
class BucketFiller {
 public:
  BucketFiller(c10d::Reducer& reducer, const TrainingSession& session);
  BucketFiller(const BucketFiller&) = delete;
  BucketFiller& operator=(const BucketFiller&) = delete;

  /// From now on it is called for each gradient. The reducer must own this object.
  void attach();

  /// A gradient that this class has handled is hidden while the reducer's autograd hook runs. That
  /// may call the communication hook, which must hold the result of this method meanwhile.
  [[nodiscard]] auto show_gradient() {
    swap_with_stand_ins();
    return c10::make_scope_exit([this] { swap_with_stand_ins(); });
  }

  /// Call it in backward, when a bucket is full and the session's step has begun. It brings the
  /// bucket into one form that the hook takes, and adapts `request` to that.
  void complete(size_t bucket, ReduceRequest& request);

  /// If this is true after the last bucket, call check_gradients(), run_postponed() of the session
  /// and forget_gradients() when backward has been computed.
  bool watches_gradients() const { return is_watching_; }

  /// Gathers the buckets whose gradients cannot be averaged in place after all.
  void check_gradients();

  void forget_gradients();

  /// Call it for each bucket, just before the reducer copies its result to the gradients.
  void set_result(const ReduceStats* stats);

 private:
  using Input = TrainingSession::Input;

  struct Gradient {
    Input form = Input::kUnscaled;  // of its place in the bucket; kScattered if that is unfilled
    bool is_finite = false;         // as far as is known
    WatchedTensor watched;
  };

  void on_gradient(size_t index, c10::function_ref<void()> reducers_hook);
  void begin_backward();
  void update_pause();
  Input best_input() const;
  void fill_scaled(Gradient& own, const at::Tensor& gradient, at::Tensor& view);
  void swap_with_stand_ins();
  bool is_exclusive(const compat::BucketLayout& layout) const;

  c10d::Reducer& reducer_;
  const TrainingSession& session_;
  compat::ReducerTraits traits_;
  std::vector<Gradient> gradients_;  // by the parameter's index

  // The reducer copies one of these empty tensors to the other, in place of a hidden gradient.
  at::Tensor stand_in_gradient_;
  at::Tensor stand_in_view_;
  std::optional<compat::GradientSlot> hidden_;

  // Whether the script changes a gradient between its hook and the end of backward. Plain DDP
  // discards such a change, which takes a copy.
  enum class Script : uint8_t { kUnknown, kLeavesGradients, kChangesGradients };
  Script script_ = Script::kUnknown;

  // Where most of a model cannot be averaged in place, overlapping with backward is better. So it
  // is not tried for some steps, and for twice as many after each further failure.
  static constexpr uint64_t kShortestPause = 8;
  uint64_t steps_to_pause_ = 0;
  uint64_t next_pause_ = kShortestPause;

  bool is_watching_ = false;
  bool postpones_ = false;  // this step's buckets
  bool skips_copy_ = false;
  std::vector<std::pair<size_t, std::shared_ptr<ScatteredTensor>>> scattered_;  // by bucket
  size_t dense_bytes_ = 0;                                                      // of this step
  size_t bytes_in_place_ = 0;
};

}  // namespace ddpd
