#pragma once

#include "comm/c10d/topology.hpp"
#include "comm/transport/shm_transport.hpp"

namespace ddpd {

struct ShmRendezvous {
  std::unique_ptr<ShmTransport> transport;  // among the ranks of this host
  std::string problem;                      // why that is null
};

/// Sets up shared memory on each host. All ranks of the group must call it, and either all get a
/// transport or none does.
ShmRendezvous share_memory(c10d::Store& store, const Topology& topology, int rank, int ranks,
                           std::chrono::milliseconds timeout);

}  // namespace ddpd
