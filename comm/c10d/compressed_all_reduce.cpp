#include "comm/c10d/compressed_all_reduce.hpp"

#include "comm/compress/error_feedback.hpp"
#include "comm/compress/int8_sum.hpp"

namespace ddpd {
namespace {

void copy_stats(const CompressionStats& from, ReduceStats& to) {
  to.sent_bytes = from.sent_bytes;
  to.compressed = from.is_active;
  to.error = from.error;
}

// With two levels, the residuals are the host's. It has used a parameter if any of its ranks has.
void mark_used_by_host(AllReducer& reducer, std::span<Segment> segments) {
  std::vector<float> users(segments.size());
  std::ranges::transform(segments, users.begin(), &Segment::is_used);
  reducer.add_counts_of_host(users);
  for (size_t i = 0; i < segments.size(); ++i) segments[i].is_used = users[i] > 0;
}

}  // namespace

// Used only on the CommThread.
struct CompressedAllReduce::HostState {
  ErrorFeedback feedback;
  Scratch converted;  // the tensor as float32, if it has another type

  CompressionStats all_reduce(AllReducer& reducer, const HostBuffer& values, double scale,
                              std::vector<Segment> segments, uint64_t step) {
    mark_used_by_host(reducer, segments);
    constexpr DType kFloat = DType::kFloat32;
    const bool is_float = values.type == kFloat;
    const auto floats = is_float ? std::span(static_cast<float*>(values.data), values.count)
                                 : converted.take<float>(values.count);
    if (!is_float)
      kernels().convert(kFloat, floats.data(), values.type, values.data, values.count, 1);
    const CompressionStats result = reducer.lossy_all_reduce(
        kFloat, floats.data(), floats.size(), scale, [&](Transport& transport, double remaining) {
          return feedback.sum(transport, floats, static_cast<float>(remaining), segments, step);
        });
    if (!is_float)
      kernels().convert(values.type, values.data, kFloat, floats.data(), values.count, 1);
    return result;
  }
};

CompressedAllReduce CompressedAllReduce::int8() {
  return {std::make_unique<Int8Sum>(), device::make_int8_sum()};
}

CompressedAllReduce CompressedAllReduce::power_sgd(PowerSgd::Options options) {
  return {std::make_unique<PowerSgd>(options), device::make_power_sgd(options)};
}

CompressedAllReduce::CompressedAllReduce(std::unique_ptr<Compressor> on_host,
                                         std::unique_ptr<device::Compressor> on_device)
    : on_host_(std::make_shared<HostState>(ErrorFeedback(std::move(on_host)))),
      on_device_(std::move(on_device)) {}

FuturePtr CompressedAllReduce::run(Communicator& communicator, const ReduceRequest& request,
                                   TransportKind kind, std::vector<Segment> segments,
                                   uint64_t step) {
  const at::Tensor gradient = real_view_of(request.tensor);
  const auto length = static_cast<int64_t>(total_length(segments));
  TORCH_CHECK(length == gradient.numel(), "ddpd: a tensor of ", gradient.numel(),
              " gradients has parameters of ", length, " values");
  if (!gradient.is_cpu()) {
    return communicator.run_on_device(request, kind, [&] {
      copy_stats(on_device_.sum(*request.group, gradient, request.scale, segments, step),
                 *request.stats);
    });
  }
  return communicator.defer(
      request, kind,
      [state = on_host_, kind, values = HostBuffer(gradient), segments = std::move(segments),
       tensor = request.tensor, scale = request.scale, step,
       stats = request.stats](Connections& connections) {
        AllReducer& reducer = connections.all_reducer(kind);
        stats->op = op_name(reducer.name(), tensor);
        copy_stats(state->all_reduce(reducer, values, scale, segments, step), *stats);
      });
}

}  // namespace ddpd
