// int8 and powersgd: a Compressor, with error feedback, on the model's lane or on the device.
#include "hooks/algorithms/error_feedback.hpp"
#include "hooks/algorithms/int8_sum.hpp"
#include "hooks/algorithms/low_rank_sum.hpp"
#include "hooks/channel/channel.hpp"
#include "hooks/device/compressors.hpp"

namespace ddpd {
namespace {

// Belongs to the lane.
struct State {
  std::unique_ptr<Compressor> compressor;
  ErrorFeedback feedback;
  Scratch converted;

  Compression sum(Transport& transport, const Values& values, double scale,
                  std::span<const Segment> segments, uint64_t step) {
    constexpr Scalar kFloat = Scalar::kFloat32;
    const bool is_float = values.type == kFloat;
    const auto floats = is_float ? std::span(static_cast<float*>(values.data), values.count)
                                 : converted.take<float>(values.count);
    if (!is_float)
      kernels().convert(kFloat, floats.data(), values.type, values.data, values.count, 1);
    const Compression result = compressor->sum(transport, floats, static_cast<float>(scale),
                                               feedback.residual_of(segments, step), segments);
    if (!result.is_finite) feedback.discard(step);
    if (!is_float)
      kernels().convert(values.type, values.data, kFloat, floats.data(), values.count, 1);
    return result;
  }
};

void fill_in(Receipt& receipt, const Compression& result) {
  receipt.sent_bytes = result.sent_bytes;
  receipt.compressed = result.is_active;
  receipt.loss = result.loss;
}

class WithFeedback final : public Hook {
 public:
  WithFeedback(const Plan& plan, std::unique_ptr<Compressor> compressor,
               std::unique_ptr<device::Compressor> on_device, uint64_t start_step)
      : route_(route_of(plan)),
        start_step_(start_step),
        state_(std::make_shared<State>(std::move(compressor))),
        on_device_(std::move(on_device)) {}

  FuturePtr reduce(const Bucket& bucket) override {
    if (bucket.tensor.is_sparse()) return bucket.channel.average(bucket, route_);
    if (bucket.step < start_step_) {
      bucket.receipt->compressed = false;
      return bucket.channel.average(bucket, route_);
    }

    const at::Tensor gradient = real_view_of(bucket.tensor);
    std::vector<Segment> segments = segments_of(bucket.source.getParameters());
    int64_t length = 0;
    for (const Segment& segment : segments) length += static_cast<int64_t>(segment.length);
    TORCH_CHECK(length == gradient.numel(), "ddpd: a bucket of ", gradient.numel(),
                " values has parameters of ", length);
    if (!gradient.is_cpu()) {
      return bucket.channel.run_on_device(bucket, route_, [&] {
        fill_in(*bucket.receipt,
                on_device_.sum(*bucket.group, gradient, bucket.scale, segments, bucket.step));
      });
    }
    const Values values(gradient);
    return bucket.channel.defer(
        bucket, route_,
        [state = state_, route = route_, values, segments = std::move(segments),
         tensor = bucket.tensor, scale = bucket.scale, step = bucket.step,
         receipt = bucket.receipt](Links& links) {
          Transport& transport = links.transport(route);
          receipt->op = op_name(transport.name(), tensor);
          fill_in(*receipt, state->sum(transport, values, scale, segments, step));
        });
  }

 private:
  Route route_;
  uint64_t start_step_;
  std::shared_ptr<State> state_;
  device::Feedback on_device_;
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("int8")>(const Plan& plan) {
  return std::make_unique<WithFeedback>(plan, std::make_unique<Int8Sum>(), device::make_int8_sum(),
                                        0);
}

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("powersgd")>(const Plan& plan) {
  const LowRankSum::Options options{.rank = static_cast<size_t>(plan.integer("rank")),
                                    .min_compression_rate = plan.real("min_compression_rate"),
                                    .seed = static_cast<uint64_t>(plan.integer("seed"))};
  return std::make_unique<WithFeedback>(plan, std::make_unique<LowRankSum>(options),
                                        device::make_low_rank_sum(options),
                                        plan.integer("start_step"));
}

}  // namespace ddpd
