#pragma once

#include "hooks/compat/groups.hpp"
#include "hooks/transport/transport.hpp"

namespace ddpd {

/// Gloo's point-to-point transfers, on plain memory. It must stay valid until wait() has returned.
class Transfers {
 public:
  /// Transfers between two ranks pair up in their order. Both sides skip empty ones.
  void send(c10d::ProcessGroupGloo& group, size_t peer, ConstBytes bytes);
  void receive(c10d::ProcessGroupGloo& group, size_t peer, Bytes bytes);

  /// Waits for all that were started, or only for the oldest.
  void wait(std::chrono::milliseconds timeout);
  void wait_for_oldest(std::chrono::milliseconds timeout);

 private:
  std::deque<c10::intrusive_ptr<c10d::Work>> started_;  // null for an empty one
};

template <typename Plain>
Bytes bytes_of(Plain& value) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  return std::as_writable_bytes(std::span(&value, 1));
}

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
