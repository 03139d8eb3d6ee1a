#pragma once

#include <deque>

#include "comm/compat/groups.hpp"
#include "comm/transport/transport.hpp"

namespace ddpd {

/// Wraps `bytes` in a tensor, without copying or owning them.
at::Tensor borrow(ConstBytes bytes);

/// A batch of Gloo's transfers. Their memory must stay valid until wait() has
/// returned.
class Transfers {
 public:
  /// Transfers between two ranks pair up in their order. Both sides skip empty ones.
  void send(c10d::ProcessGroupGloo& group, size_t peer, ConstBytes bytes);
  void receive(c10d::ProcessGroupGloo& group, size_t peer, Bytes bytes);

  /// Adds a collective that has been started.
  void add(c10::intrusive_ptr<c10d::Work> work) { started_.push_back(std::move(work)); }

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

}  // namespace ddpd
