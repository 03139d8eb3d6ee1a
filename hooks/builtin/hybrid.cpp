#include "hooks/channel/channel.hpp"

namespace ddpd {
namespace {

// For groups such as NCCL's, which cannot carry sparse tensors.
class Hybrid final : public Hook {
 public:
  FuturePtr reduce(const Bucket& bucket) override {
    return bucket.tensor.is_sparse() ? bucket.channel.average_rows(bucket, Route::kProcessGroup)
                                     : bucket.channel.average(bucket, Route::kProcessGroup);
  }
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("hybrid")>(const Plan& /*plan*/) {
  return std::make_unique<Hybrid>();
}

}  // namespace ddpd
