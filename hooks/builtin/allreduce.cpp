#include "hooks/channel/channel.hpp"

namespace ddpd {
namespace {

class AllReduce final : public Hook {
 public:
  explicit AllReduce(const Plan& plan) : route_(route_of(plan)) {}

  FuturePtr reduce(const Bucket& bucket) override { return bucket.channel.average(bucket, route_); }

 private:
  Route route_;
};

}  // namespace

template <>
std::unique_ptr<Hook> make_builtin<catalog::index_of("allreduce")>(const Plan& plan) {
  return std::make_unique<AllReduce>(plan);
}

}  // namespace ddpd
