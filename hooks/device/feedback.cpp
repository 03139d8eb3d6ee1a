#include "hooks/device/compressors.hpp"

namespace ddpd::device {

Compression Feedback::sum(c10d::ProcessGroup& group, const at::Tensor& gradient, double scale,
                          std::span<const Segment> segments, uint64_t step) {
  Compression facts;
  if (gradient.numel() == 0) return facts;
  const at::NoGradGuard no_grad;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (std::exchange(step_, step) != step) was_finite_ = std::exchange(is_finite_, at::Tensor());
  const at::Tensor work = residual_of(segments, gradient);
  // The optimizer has skipped a step that overflowed, so nothing of it is owed.
  if (was_finite_.defined()) work.masked_fill_(was_finite_.logical_not(), 0);
  work.add_(gradient, scale);
  const at::Tensor whole = at::linalg_vector_norm(work);

  const at::Tensor result = compressor_->sum(group, work, segments, facts);
  gradient.copy_(result);
  const at::Tensor finite = result.isfinite().all();
  is_finite_ = is_finite_.defined() ? is_finite_.logical_and(finite) : finite;
  facts.loss = losses_[segments.front().key].exchange(
      [&] { return at::stack({whole, at::linalg_vector_norm(work)}); });
  return facts;
}

// When DDP rebuilds its buckets, each parameter's residual moves with it.
at::Tensor Feedback::residual_of(std::span<const Segment> segments, const at::Tensor& like) {
  at::Tensor old = by_parameter_[segments.front().key].first;
  bool is_as_before = old.defined() && old.numel() == like.numel();
  for (int64_t offset = 0; const Segment& segment : segments) {
    const auto& [bucket, place] = by_parameter_[segment.key];
    is_as_before = is_as_before && bucket.is_same(old) && place == offset;
    offset += static_cast<int64_t>(segment.length);
  }
  if (is_as_before) return old;

  at::Tensor fresh = at::zeros_like(like, at::kFloat);
  for (int64_t offset = 0; const Segment& segment : segments) {
    auto& [bucket, place] = by_parameter_[segment.key];
    const auto length = static_cast<int64_t>(segment.length);
    if (bucket.defined() && place + length <= bucket.numel())
      fresh.narrow(0, offset, length).copy_(bucket.narrow(0, place, length));
    bucket = fresh;
    place = std::exchange(offset, offset + length);
  }
  return fresh;
}

}  // namespace ddpd::device
