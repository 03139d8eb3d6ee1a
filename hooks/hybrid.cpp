#include "hooks/hook.hpp"

namespace ddpd {
namespace {

// Sends sparse buckets through Gloo, for groups such as NCCL's that cannot carry them.
class Hybrid final : public Hook {
 public:
  FuturePtr reduce(const Bucket& bucket) override {
    return bucket.tensor.is_sparse()
               ? bucket.communicator.all_reduce_sparse(bucket, TransportKind::kProcessGroup)
               : bucket.communicator.all_reduce(bucket, TransportKind::kProcessGroup);
  }

  std::optional<TransportKind> plain_all_reduce() const override {
    return TransportKind::kProcessGroup;
  }
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("hybrid")>(const HookSpec& /*hook_spec*/) {
  return std::make_unique<Hybrid>();
}

}  // namespace ddpd
