#include "hooks/hook.hpp"

namespace ddpd {
namespace {

class AllReduce final : public Hook {
 public:
  explicit AllReduce(const HookSpec& hook_spec) : transport_(transport_of(hook_spec)) {}

  FuturePtr reduce(const Bucket& bucket) override {
    return bucket.communicator.all_reduce(bucket, transport_);
  }

  std::optional<TransportKind> plain_all_reduce() const override { return transport_; }

 private:
  TransportKind transport_;
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("allreduce")>(const HookSpec& hook_spec) {
  return std::make_unique<AllReduce>(hook_spec);
}

}  // namespace ddpd
