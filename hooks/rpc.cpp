// The hooks rpc and sparse_rpc, in which the job's parameter servers compute the mean.
#include "hooks/hook.hpp"

namespace ddpd {
namespace {

// Returns a view that keeps its address even if the bucket is moved to other memory.
at::Tensor at_fixed_address(const at::Tensor& bucket) {
  return at::for_blob(bucket.data_ptr(), bucket.sizes())
      .options(bucket.options())
      .target_device(bucket.device())
      .make_tensor();
}

// Runs `change` on a copy of a device's tensor, in pieces, since the allocator never unpins memory.
void through_pinned_memory(const at::Tensor& tensor,
                           const std::function<void(const at::Tensor&)>& change) {
  const std::vector<at::Tensor> pieces = tensor.split(kMaxPieceBytes / tensor.element_size());
  const at::Tensor staging = staging_for(pieces.front());
  for (const at::Tensor& piece : pieces) {
    const at::Tensor on_host = staging.narrow(0, 0, piece.numel()).copy_(piece);
    change(on_host);
    piece.copy_(on_host, /*non_blocking=*/true);
  }
}

class Rpc final : public Hook {
 public:
  Rpc(const HookSpec& hook_spec, bool sends_dense)
      : sends_dense_(sends_dense),
        mode_{static_cast<size_t>(hook_spec.integer("servers")),
              hook_spec.text("reduce") == "on_arrival", transport_of(hook_spec)} {}

  FuturePtr reduce(const Bucket& bucket) override {
    if (bucket.tensor.is_sparse()) return reduce_rows(bucket);
    if (!sends_dense_) return bucket.communicator.all_reduce(bucket, mode_.transport_kind);

    *bucket.stats = {"rpc_dense", bucket.tensor.nbytes()};
    return bucket.communicator.defer(
        bucket, TransportKind::kProcessGroup,
        [tensor = at_fixed_address(bucket.tensor), scale = bucket.scale,
         mode = mode_](Connections& connections) {
          const auto sum = [&](const at::Tensor& on_host) {
            const HostBuffer values(on_host);
            connections.servers().sum(mode, values.type, values.bytes(), scale);
          };
          if (tensor.is_cpu()) {
            sum(tensor);
          } else {
            through_pinned_memory(tensor, sum);
          }
        });
  }

  std::optional<TransportKind> plain_all_reduce() const override {
    return sends_dense_ ? std::nullopt : std::optional(mode_.transport_kind);
  }

 private:
  FuturePtr reduce_rows(const Bucket& bucket) const {
    bucket.stats->op = "rpc_sparse";
    const auto gradient = std::make_shared<SparseGradient>(bucket.tensor, bucket.scale);
    return bucket.communicator.defer(
        bucket, TransportKind::kProcessGroup,
        [gradient, mode = mode_, stats = bucket.stats](Connections& connections) {
          gradient->fetch();
          const auto [merger, count, sent_bytes] =
              connections.servers().sum_rows(mode, gradient->rows(), gradient->shape());
          stats->sent_bytes = sent_bytes;
          gradient->replace(merger, count, connections.row_pool);
        });
  }

  bool sends_dense_;
  ServerClient::Mode mode_;
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("rpc")>(const HookSpec& hook_spec) {
  return std::make_unique<Rpc>(hook_spec, /*sends_dense=*/true);
}

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("sparse_rpc")>(const HookSpec& hook_spec) {
  return std::make_unique<Rpc>(hook_spec, /*sends_dense=*/false);
}

}  // namespace ddpd
