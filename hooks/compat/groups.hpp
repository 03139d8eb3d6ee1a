#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace ddpd {

using GroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;
using StorePtr = c10::intrusive_ptr<c10d::Store>;
using GlooPtr = c10::intrusive_ptr<c10d::ProcessGroupGloo>;
using GlooDevices = std::vector<std::shared_ptr<gloo::transport::Device>>;

}  // namespace ddpd

namespace ddpd::compat {

/// "gloo", "nccl": what carries the group's tensors on `device`.
std::string backend_name(c10d::ProcessGroup& group, c10::DeviceType device);

/// The same on all its ranks. Empty unless Python made the group.
std::string name_of(c10d::ProcessGroup& group);

std::chrono::milliseconds timeout_of(c10d::ProcessGroup& group, c10::DeviceType device);

/// The network interfaces of the group's own Gloo backend; none if it has no such backend.
GlooDevices devices_of(c10d::ProcessGroup& group);

/// As GLOO_SOCKET_IFNAME or the host's name says. Each has a thread, so share them among groups.
GlooDevices default_devices();

/// Blocks until all ranks have called it with the same `store` and `prefix`.
GlooPtr connect_gloo(const StorePtr& store, const std::string& prefix, int rank, int size,
                     GlooDevices devices, std::chrono::milliseconds timeout, int threads = 1);

/// With equal parts. Later torches have renamed it.
template <typename Group>
c10::intrusive_ptr<c10d::Work> all_to_all(Group& group, at::Tensor in, at::Tensor out) {
  std::vector<int64_t> equal;
  if constexpr (requires { group.all_to_all_single(in, out, equal, equal); }) {
    return group.all_to_all_single(in, out, equal, equal);
  } else {
    return group.alltoall_base(in, out, equal, equal);
  }
}

/// A connection of its own to the same store, since a wait blocks all users of a connection.
StorePtr own_connection(const StorePtr& store);

}  // namespace ddpd::compat
