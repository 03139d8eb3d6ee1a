// rpc and sparse_rpc: the job's parameter servers take the mean.
#include "hooks/channel/channel.hpp"

namespace ddpd {
namespace {

class Rpc final : public Hook {
 public:
  Rpc(const Plan& plan, bool sends_dense)
      : sends_dense_(sends_dense),
        mode_{static_cast<size_t>(plan.integer("servers")), plan.text("reduce") == "on_arrival",
              route_of(plan)} {}

  FuturePtr reduce(const Bucket& bucket) override {
    if (bucket.tensor.is_sparse()) return reduce_rows(bucket);
    if (!sends_dense_) return bucket.channel.average(bucket, mode_.route);

    *bucket.receipt = {"rpc_dense", bucket.tensor.nbytes()};
    return bucket.channel.defer(
        bucket, Route::kProcessGroup,
        [tensor = bucket.tensor, scale = bucket.scale, mode = mode_](Links& links) {
          // The allocator keeps pinned memory for the next step.
          const at::Tensor host = tensor.is_cpu() ? tensor : staging_for(tensor).copy_(tensor);
          const Values values(host);
          links.servers().sum(mode, values.type, values.bytes(), scale);
          if (!tensor.is_cpu()) tensor.copy_(host, /*non_blocking=*/true);
        });
  }

 private:
  FuturePtr reduce_rows(const Bucket& bucket) const {
    bucket.receipt->op = "rpc_sparse";
    const auto gradient = std::make_shared<SparseGradient>(bucket.tensor, bucket.scale);
    return bucket.channel.defer(bucket, Route::kProcessGroup,
                                [gradient, mode = mode_, receipt = bucket.receipt](Links& links) {
                                  gradient->fetch();
                                  const auto [merger, count, sent_bytes] = links.servers().sum_rows(
                                      mode, gradient->rows(), gradient->shape());
                                  receipt->sent_bytes = sent_bytes;
                                  gradient->replace(merger, count, links.row_pool);
                                });
  }

  bool sends_dense_;
  ServerClient::Mode mode_;
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("rpc")>(const Plan& plan) {
  return std::make_unique<Rpc>(plan, /*sends_dense=*/true);
}

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("sparse_rpc")>(const Plan& plan) {
  return std::make_unique<Rpc>(plan, /*sends_dense=*/false);
}

}  // namespace ddpd
