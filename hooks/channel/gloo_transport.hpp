#pragma once

#include "hooks/compat/transfers.hpp"

namespace ddpd {

/// On a Gloo group that nothing else uses.
class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(GlooPtr group)
      : Transport(group->getRank(), group->getSize()), group_(std::move(group)) {}

  std::string_view name() const override { return "gloo"; }
  void sum(Scalar type, void* data, size_t count, double scale) override;
  void start_exchange(std::span<const ConstBytes> out, std::span<const Bytes> in) override;
  void start_gather(ConstBytes out, std::span<const Bytes> in) override;
  void finish() override;

 private:
  GlooPtr group_;
  std::deque<Transfers> under_way_;
};

}  // namespace ddpd
