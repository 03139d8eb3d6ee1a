#include "worker/runtime/finite_check.hpp"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "comm/compat/capture.hpp"
#include "comm/tensor/host_buffer.hpp"
#include "comm/tensor/streams.hpp"

namespace ddpd {

Inspect FiniteCheck::add(const at::Tensor& bucket,
                         std::vector<at::Tensor> parameters) {
  if (bucket.is_cpu() && !bucket.is_sparse()) return inspector_of(bucket, std::move(parameters));
  if (!compat::is_capturing(bucket.device())) enqueue_norms(bucket, parameters);
  return nullptr;
}

Inspect FiniteCheck::inspector_of(const at::Tensor& bucket, std::vector<at::Tensor> parameters) {
  std::vector<size_t> starts{0};
  starts.reserve(parameters.size() + 1);
  for (const at::Tensor& parameter : parameters)
    starts.push_back(starts.back() + values_in(parameter));
  auto flags = std::make_shared<Flags>(parameters.size());
  open_.inspected.emplace_back(std::move(parameters), flags);

  return [values = HostBuffer(bucket), starts = std::move(starts), flags](size_t first,
                                                                         size_t count) {
    const auto is_finite = [&values](size_t begin, size_t end) {
      return begin >= end ||
             kernels().all_finite(
                 values.type, values.bytes().data() + (begin * size_of(values.type)), end - begin);
    };
    if (is_finite(first, first + count)) return;
    for (size_t i = 0; i < flags->size(); ++i) {
      if (!is_finite(std::max(first, starts[i]), std::min(first + count, starts[i + 1])))
        (*flags)[i] = true;
    }
  };
}

// One kernel reads all of a bucket. Unlike a sum of squares, the largest magnitude cannot overflow.
void FiniteCheck::enqueue_norms(const at::Tensor& bucket,
                                const std::vector<at::Tensor>& parameters) {
  const at::NoGradGuard no_grad;
  const at::Tensor values = bucket.is_sparse() ? bucket._values() : real_view_of(bucket);
  std::vector<at::Tensor> gradients;
  int64_t first = 0;
  for (const at::Tensor& parameter : parameters) {
    const auto count = static_cast<int64_t>(values_in(parameter));
    at::Tensor gradient = bucket.is_sparse() ? values : values.slice(0, first, first + count);
    first += count;
    if (gradient.numel() == 0) continue;
    gradients.push_back(std::move(gradient));
    open_.parameters.push_back(parameter);
  }
  if (gradients.empty()) return;
  open_.norms.push_back(at::stack(at::_foreach_norm(gradients, INFINITY)));
}

void FiniteCheck::end_step(uint64_t step) {
  constexpr size_t kMaxKeptSteps = 256;  // in case nobody calls take()
  Step& ended = ended_.emplace_back(std::exchange(open_, {}));
  ended.number = step;
  if (!ended.norms.empty()) {
    const c10::Device device = ended.norms.front().device();
    for (at::Tensor& norms : ended.norms) norms = norms.to(device, /*non_blocking=*/true);
    const at::Tensor norms = at::cat(std::exchange(ended.norms, {}));
    ended.norms_on_host = staging_for(norms).copy_(norms, /*non_blocking=*/true);
    if (!device.is_cpu()) ended.arrived = record_event(device);
  }
  if (ended_.size() > kMaxKeptSteps) ended_.pop_front();
}

std::vector<FiniteCheck::BadGradient> FiniteCheck::take() {
  std::vector<BadGradient> found;
  for (; !ended_.empty(); ended_.pop_front()) {
    const Step& step = ended_.front();
    if (step.arrived && (compat::is_capturing(step.arrived->device()) || !step.arrived->query()))
      break;
    for (const auto& [parameters, flags] : step.inspected) {
      for (size_t i = 0; i < parameters.size(); ++i) {
        if ((*flags)[i]) found.push_back({step.number, parameters[i]});
      }
    }
    if (!step.norms_on_host.defined()) continue;
    const at::Tensor norms = step.norms_on_host.to(at::kDouble);
    for (size_t i = 0; i < step.parameters.size(); ++i) {
      if (!std::isfinite(norms.const_data_ptr<double>()[i]))
        found.push_back({step.number, step.parameters[i]});
    }
  }
  return found;
}

}  // namespace ddpd
