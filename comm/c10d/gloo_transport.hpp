#pragma once

#include "comm/compat/transfers.hpp"

namespace ddpd {

/// A Transport over a Gloo group that nothing else uses.
class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(GlooPtr group)
      : Transport(group->getRank(), group->getSize()), group_(std::move(group)) {}

  std::string_view name() const override { return "gloo"; }
  void start_all_reduce(DType type, void* data, size_t count) override;
  void start_all_to_all(std::span<const ConstBytes> out, std::span<const Bytes> in) override;
  void start_all_gather(ConstBytes out, std::span<const Bytes> in) override;
  void finish() override;

 private:
  void do_all_reduce(DType type, void* data, size_t count, double scale,
                     const Inspect& inspect) override;

  GlooPtr group_;
  std::deque<Transfers> in_progress_;
};

}  // namespace ddpd
