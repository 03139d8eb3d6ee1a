#include "worker/runtime/finite_check.hpp"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>

#include "comm/compat/capture.hpp"
#include "comm/tensor/host_buffer.hpp"
#include "comm/tensor/streams.hpp"

namespace ddpd {

Inspect FiniteCheck::add(uint64_t step, const at::Tensor& bucket,
                         std::vector<at::Tensor> parameters) {
  constexpr size_t kMaxKeptBuckets = 8192;  // in case nobody calls take()
  if (compat::is_capturing(bucket.device())) return nullptr;
  if (ended_ > kMaxKeptBuckets) {
    buckets_.pop_front();
    --ended_;
  }
  Bucket& added = buckets_.emplace_back(step, std::move(parameters));
  if (bucket.is_cpu() && !bucket.is_sparse()) return inspector_of(bucket, added);
  return [bucket, &added](size_t /*first*/, size_t /*count*/, const void* /*values*/) {
    enqueue_norms(bucket, added);
  };
}

Inspect FiniteCheck::inspector_of(const at::Tensor& values, Bucket& bucket) {
  std::vector<size_t> starts{0};
  starts.reserve(bucket.parameters.size() + 1);
  for (const at::Tensor& parameter : bucket.parameters)
    starts.push_back(starts.back() + values_in(parameter));
  bucket.flags = std::make_shared<Flags>(bucket.parameters.size());

  return [type = HostBuffer(values).type, starts = std::move(starts), flags = bucket.flags](
             size_t first, size_t count, const void* piece) {
    const auto is_finite = [&](size_t begin, size_t end) {
      const auto* bytes = static_cast<const std::byte*>(piece);
      return begin >= end ||
             kernels().all_finite(type, bytes + ((begin - first) * size_of(type)), end - begin);
    };
    if (is_finite(first, first + count)) return;
    for (size_t i = 0; i < flags->size(); ++i) {
      if (!is_finite(std::max(first, starts[i]), std::min(first + count, starts[i + 1])))
        (*flags)[i] = true;
    }
  };
}

// One kernel reads all of a bucket. Unlike a sum of squares, the largest magnitude cannot overflow.
void FiniteCheck::enqueue_norms(const at::Tensor& values, Bucket& bucket) {
  const at::NoGradGuard no_grad;
  std::erase_if(bucket.parameters, [](const at::Tensor& one) { return one.numel() == 0; });
  const at::Tensor all = values.is_sparse() ? values._values() : real_view_of(values);
  if (all.numel() == 0) return;
  std::vector<at::Tensor> gradients;
  for (int64_t first = 0; const at::Tensor& parameter : bucket.parameters) {
    const auto count = static_cast<int64_t>(values_in(parameter));
    gradients.push_back(values.is_sparse() ? all : all.slice(0, first, first + count));
    first += count;
  }
  const at::Tensor norms = at::stack(at::_foreach_norm(gradients, INFINITY));
  bucket.norms = staging_for(norms).copy_(norms, /*non_blocking=*/true);
  if (!norms.is_cpu()) bucket.arrived = record_event(norms.device());
}

std::vector<FiniteCheck::BadGradient> FiniteCheck::take() {
  std::vector<BadGradient> found;
  for (; ended_ > 0; --ended_, buckets_.pop_front()) {
    const Bucket& bucket = buckets_.front();
    if (bucket.arrived &&
        (compat::is_capturing(bucket.arrived->device()) || !bucket.arrived->query()))
      break;
    const at::Tensor norms = bucket.norms.defined() ? bucket.norms.to(at::kDouble) : at::Tensor();
    for (size_t i = 0; i < bucket.parameters.size(); ++i) {
      const bool is_bad = norms.defined() ? !std::isfinite(norms.const_data_ptr<double>()[i])
                                          : bucket.flags && (*bucket.flags)[i];
      if (is_bad) found.push_back({bucket.step, bucket.parameters[i]});
    }
  }
  return found;
}

}  // namespace ddpd
