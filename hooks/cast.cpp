// The hooks fp16 and bf16. They scale before the cast, so values overflow only if their mean does.
#include "comm/compat/capture.hpp"
#include "comm/compress/async_error_readback.hpp"
#include "hooks/hook.hpp"

namespace ddpd {
namespace {

// The error is estimated from a window that moves with the step, scaled up to the bucket's size.
constexpr size_t kWindow = 1024;

size_t start_of_window(size_t count, uint64_t step) {
  return (step * 7919 * kWindow) % (count - std::min(kWindow, count) + 1);
}

CompressionError sample_error(const HostBuffer& original, double scale, DType type,
                              const void* packed, uint64_t step) {
  const size_t size = std::min(kWindow, original.count);
  if (size == 0) return {};
  const size_t first = start_of_window(original.count, step);
  std::array<float, kWindow> wanted;
  std::array<float, kWindow> difference;
  const Kernels& run = kernels();
  run.convert(DType::kFloat32, wanted.data(), original.type,
              &original.bytes()[first * size_of(original.type)], size, scale);
  run.convert(DType::kFloat32, difference.data(), type,
              static_cast<const uint16_t*>(packed) + first, size, 1);
  const std::array terms{Term{wanted.data(), 1}, Term{difference.data(), -1}};
  run.sum(DType::kFloat32, difference.data(), nullptr, terms.data(), terms.size(), size);
  const double weight = static_cast<double>(original.count) / static_cast<double>(size);
  return {weight * run.dot(wanted.data(), wanted.data(), size),
          weight * run.dot(difference.data(), difference.data(), size)};
}

CompressionError pack(const HostBuffer& gradient, const HostBuffer& packed, double scale,
                      uint64_t step) {
  kernels().convert(packed.type, packed.data, gradient.type, gradient.data, gradient.count, scale);
  return sample_error(gradient, scale, packed.type, packed.data, step);
}

void unpack(const HostBuffer& gradient, const HostBuffer& packed) {
  kernels().convert(gradient.type, gradient.data, packed.type, packed.data, packed.count, 1);
}

class CastHook final : public Hook {
 public:
  CastHook(const HookSpec& hook_spec, at::ScalarType dtype)
      : transport_(transport_of(hook_spec)), dtype_(dtype) {}

  FuturePtr reduce(const Bucket& bucket) override {
    Communicator& communicator = bucket.communicator;
    if (bucket.tensor.is_sparse()) return communicator.all_reduce(bucket, transport_);
    const at::Tensor gradient = real_view_of(bucket.tensor);
    if (gradient.element_size() <= 2) {
      bucket.stats->compressed = false;
      return communicator.all_reduce(bucket, transport_);
    }

    const at::Tensor packed = buffer_for(bucket.position, gradient);
    bucket.stats->compressed = true;
    if (communicator.prefers_group(bucket, transport_)) {
      if (!gradient.is_cpu()) return reduce_on_device(bucket, gradient, packed);
      bucket.stats->error =
          pack(HostBuffer(gradient), HostBuffer(packed), bucket.scale, bucket.step);
      return communicator.all_reduce_on_group(bucket, packed)
          ->then(
              [gradient, packed, result = bucket.tensor](c10::ivalue::Future& summed) {
                summed.value();  // throws if it failed
                unpack(HostBuffer(gradient), HostBuffer(packed));
                return c10::IValue(result);
              },
              c10::TensorType::get());
    }
    return communicator.defer(
        bucket, transport_,
        [original = HostBuffer(gradient), packed, kind = transport_, scale = bucket.scale,
         step = bucket.step, stats = bucket.stats](Connections& connections) {
          AllReducer& reducer = connections.all_reducer(kind);
          const HostBuffer values(packed);
          stats->op = op_name(reducer.name(), packed);
          stats->sent_bytes = values.bytes().size();
          const auto sum = [&](Transport& transport, double remaining_scale) {
            const CompressionStats result{.error = pack(original, values, remaining_scale, step)};
            transport.all_reduce(values.type, values.data, values.count, 1);
            unpack(original, values);
            return result;
          };
          stats->error =
              reducer.lossy_all_reduce(original.type, original.data, original.count, scale, sum)
                  .error;
        });
  }

  // On a device, the sum is unpacked only here, on the stream that has waited for it. Another
  // stream would have to wait for the collective during backward, and might hold up a shared
  // hardware queue.
  at::Tensor result_of(const c10::IValue& value) override {
    at::Tensor result = Hook::result_of(value);
    for (Slot& slot : slots_) {
      if (!slot.unpack_to.defined() || !slot.packed.is_same(result)) continue;
      real_view_of(slot.unpack_to).copy_(result);
      return std::exchange(slot.unpack_to, {});
    }
    return result;
  }

 private:
  // The state for one position in a step. All of a step's buckets can be in flight at once.
  struct Slot {
    at::Tensor packed;
    at::Tensor unpack_to;
    CompressionError error;
    AsyncErrorReadback readback;
  };

  FuturePtr reduce_on_device(const Bucket& bucket, const at::Tensor& gradient, at::Tensor packed) {
    constexpr uint64_t kMeasureEvery = 32;  // steps, since it takes several launches
    Slot& slot = slots_[bucket.position];
    slot.unpack_to = bucket.tensor;
    return bucket.communicator.prepare_and_all_reduce(bucket, packed, [&] {
      at::mul_out(packed, gradient, at::scalar_tensor(bucket.scale, at::kDouble));
      if ((bucket.step <= 2 || bucket.step % kMeasureEvery == 0) && gradient.numel() > 0 &&
          !compat::is_capturing(gradient.device()))
        slot.error = slot.readback.poll([&] { return sample_norms(bucket, gradient, packed); });
      bucket.stats->error = slot.error;
    });
  }

  static at::Tensor sample_norms(const Bucket& bucket, const at::Tensor& gradient,
                                 const at::Tensor& packed) {
    const auto first = static_cast<int64_t>(start_of_window(gradient.numel(), bucket.step));
    const int64_t size = std::min<int64_t>(kWindow, gradient.numel());
    const at::Tensor wanted = gradient.narrow(0, first, size) * bucket.scale;
    const at::Tensor both = at::stack({wanted, wanted - packed.narrow(0, first, size)});
    return at::linalg_vector_norm(both, 2, 1) *
           std::sqrt(static_cast<double>(gradient.numel()) / static_cast<double>(size));
  }

  const at::Tensor& buffer_for(size_t position, const at::Tensor& gradient) {
    if (position >= slots_.size()) slots_.resize(position + 1);
    at::Tensor& buffer = slots_[position].packed;
    if (!buffer.defined() || buffer.numel() != gradient.numel() ||
        buffer.device() != gradient.device()) {
      // Before DDP rebuilds its buckets, it is for the whole model. NCCL keeps a reference to it
      // until its watchdog next runs, so the memory is freed directly.
      if (buffer.defined() && !buffer.is_cpu()) buffer.storage().unsafeGetStorageImpl()->reset();
      buffer.reset();
      buffer = at::empty_like(gradient, dtype_);
    }
    return buffer;
  }

  TransportKind transport_;
  at::ScalarType dtype_;
  std::vector<Slot> slots_;
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("fp16")>(const HookSpec& hook_spec) {
  return std::make_unique<CastHook>(hook_spec, at::kHalf);
}

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("bf16")>(const HookSpec& hook_spec) {
  return std::make_unique<CastHook>(hook_spec, at::kBFloat16);
}

}  // namespace ddpd
