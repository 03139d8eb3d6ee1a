// fp16 and bf16. Scaling comes before the cast, so that only a mean that is too large overflows.
#include "hooks/channel/channel.hpp"
#include "hooks/device/late_loss.hpp"

namespace ddpd {
namespace {

// From a window that moves with the step, scaled up to the bucket's size.
Loss sample_loss(const Values& exact, double scale, Scalar type, const void* packed,
                 uint64_t step) {
  constexpr size_t kWindow = 1024;
  const size_t size = std::min(kWindow, exact.count);
  if (size == 0) return {};
  const size_t first = (step * 7919 * kWindow) % (exact.count - size + 1);
  std::array<float, kWindow> wanted;
  std::array<float, kWindow> error;
  const Kernels& run = kernels();
  run.convert(Scalar::kFloat32, wanted.data(), exact.type,
              &exact.bytes()[first * size_of(exact.type)], size, scale);
  run.convert(Scalar::kFloat32, error.data(), type, static_cast<const uint16_t*>(packed) + first,
              size, 1);
  const std::array terms{Term{wanted.data(), 1}, Term{error.data(), -1}};
  run.sum(Scalar::kFloat32, error.data(), nullptr, terms.data(), terms.size(), size);
  const double weight = static_cast<double>(exact.count) / static_cast<double>(size);
  return {weight * run.dot(wanted.data(), wanted.data(), size),
          weight * run.dot(error.data(), error.data(), size)};
}

void pack(const at::Tensor& gradient, const at::Tensor& packed, double scale, uint64_t step,
          Receipt& receipt) {
  receipt.compressed = true;
  if (!gradient.is_cpu()) {
    packed.copy_(gradient.mul_(scale));
    return;
  }
  const Values from(gradient);
  const Values to(packed);
  kernels().convert(to.type, to.data, from.type, from.data, from.count, scale);
  receipt.loss = sample_loss(from, scale, to.type, to.data, step);
}

void unpack(const at::Tensor& gradient, const at::Tensor& packed) {
  if (!gradient.is_cpu()) {
    gradient.copy_(packed);
    return;
  }
  const Values from(packed);
  const Values to(gradient);
  kernels().convert(to.type, to.data, from.type, from.data, from.count, 1);
}

class Halve final : public Hook {
 public:
  Halve(const Plan& plan, at::ScalarType dtype) : route_(route_of(plan)), dtype_(dtype) {}

  FuturePtr reduce(const Bucket& bucket) override {
    Channel& channel = bucket.channel;
    if (bucket.tensor.is_sparse()) return channel.average(bucket, route_);
    const at::Tensor gradient = real_view_of(bucket.tensor);
    if (gradient.element_size() <= 2) {
      bucket.receipt->compressed = false;
      return channel.average(bucket, route_);
    }

    const at::Tensor packed = buffer_for(bucket.position, gradient);
    if (channel.prefers_group(bucket, route_)) {
      pack(gradient, packed, bucket.scale, bucket.step, *bucket.receipt);
      if (!gradient.is_cpu()) bucket.receipt->loss = loss_on_device(bucket, gradient, packed);
      return channel.sum_on_group(bucket, packed)
          ->then(
              [gradient, packed, result = bucket.tensor](c10::ivalue::Future& summed) {
                summed.value();  // throws if it failed
                unpack(gradient, packed);
                return c10::IValue(result);
              },
              c10::TensorType::get());
    }
    return channel.defer(bucket, route_,
                         [gradient, packed, route = route_, scale = bucket.scale,
                          step = bucket.step, receipt = bucket.receipt](Links& links) {
                           Transport& transport = links.transport(route);
                           const Values values(packed);
                           *receipt = {op_name(transport.name(), packed), values.bytes().size()};
                           pack(gradient, packed, scale, step, *receipt);
                           transport.sum(values.type, values.data, values.count, 1);
                           unpack(gradient, packed);
                         });
  }

 private:
  // Now and then, since it takes passes of its own. `gradient` has been scaled already.
  Loss loss_on_device(const Bucket& bucket, const at::Tensor& gradient, const at::Tensor& packed) {
    constexpr uint64_t kEvery = 32;
    auto& [loss, late] = losses_[bucket.position];
    if (bucket.step > 2 && bucket.step % kEvery != 0) return loss;
    return loss = late.exchange([&] {
      return at::stack(
          {at::linalg_vector_norm(gradient), at::linalg_vector_norm(gradient - packed)});
    });
  }

  const at::Tensor& buffer_for(size_t position, const at::Tensor& gradient) {
    if (position >= buffers_.size()) buffers_.resize(position + 1);
    at::Tensor& buffer = buffers_[position];
    if (!buffer.defined() || buffer.numel() != gradient.numel() ||
        buffer.device() != gradient.device()) {
      buffer = at::empty_like(gradient, dtype_);
    }
    return buffer;
  }

  Route route_;
  at::ScalarType dtype_;
  std::map<size_t, std::pair<Loss, LateLoss>> losses_;
  std::vector<at::Tensor> buffers_;  // all of a step's buckets can be in flight at once
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("fp16")>(const Plan& plan) {
  return std::make_unique<Halve>(plan, at::kHalf);
}

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("bf16")>(const Plan& plan) {
  return std::make_unique<Halve>(plan, at::kBFloat16);
}

}  // namespace ddpd
