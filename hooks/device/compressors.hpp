#pragma once

#include "hooks/algorithms/low_rank_sum.hpp"
#include "hooks/compat/groups.hpp"
#include "hooks/device/late_loss.hpp"

// The compressors of algorithms/ again, in tensor operations and on the model's own group. None
// reads a value on the host, so on NCCL they only enqueue work. They run on any device, which is
// how they are tested without one.
namespace ddpd::device {

class Compressor {
 public:
  virtual ~Compressor() = default;

  /// `work` is flat float32: this rank's scaled gradient plus its residual. Returns an
  /// approximation of its sum over ranks, and leaves in `work` this rank's share of what that
  /// lacks.
  virtual at::Tensor sum(c10d::ProcessGroup& group, const at::Tensor& work,
                         std::span<const Segment> segments, Compression& facts) = 0;
};

std::unique_ptr<Compressor> make_int8_sum();
std::unique_ptr<Compressor> make_low_rank_sum(LowRankSum::Options options);

/// A model's residuals around a Compressor: see algorithms/error_feedback.hpp.
class Feedback {
 public:
  explicit Feedback(std::unique_ptr<Compressor> compressor) : compressor_(std::move(compressor)) {}

  /// Replaces the flat and real `gradient` by its lossy mean. The loss is an earlier step's.
  Compression sum(c10d::ProcessGroup& group, const at::Tensor& gradient, double scale,
                  std::span<const Segment> segments, uint64_t step);

 private:
  at::Tensor residual_of(std::span<const Segment> segments, const at::Tensor& like);

  std::unique_ptr<Compressor> compressor_;
  std::map<const void*, std::pair<at::Tensor, int64_t>> by_parameter_;  // its bucket's, and where
  std::map<const void*, LateLoss> losses_;
  uint64_t step_ = 0;
  at::Tensor is_finite_;   // this step, so far
  at::Tensor was_finite_;  // the last
};

}  // namespace ddpd::device
