#pragma once

#include "comm/c10d/topology.hpp"
#include "comm/rpc/client.hpp"
#include "comm/sparse/sparse_gradient.hpp"
#include "comm/sparse/sparse_rows.hpp"
#include "comm/tensor/host_buffer.hpp"
#include "comm/transport/two_levels.hpp"

namespace ddpd {

/// A Communicator's private connections to the other ranks and to the parameter servers, each made
/// on first use. Nothing else uses them, so the order of the script's collectives cannot matter.
///
/// It is made on the training thread. After that only the CommThread's tasks may use it, except
/// where noted. Only that thread itself may set up shared memory, or call close().
class Connections {
 public:
  /// Whether all ranks share memory.
  enum class Memory { kUnknown, kNotShared, kShared, kSharedWithoutSpareCores };

  Connections(c10d::ProcessGroup& group, c10::Device device);

  /// Returns shared memory if `transport_kind` and all ranks allow it, and otherwise a Gloo group
  /// over the same ranks. The first call blocks until the other ranks have made it too.
  Transport& transport(TransportKind transport_kind);

  /// For dense values. As transport(), except that `auto` takes two levels if there are several
  /// hosts, and some have several ranks.
  AllReducer& all_reducer(TransportKind transport_kind);

  /// Null unless all ranks have been found to share memory.
  ShmTransport* shared_memory() const { return shm_.get(); }

  ServerClient& servers();

  void set_timeout(std::chrono::milliseconds timeout);

  /// Closes all connections, which the other ranks notice.
  void close();

  /// Any thread may call these. The second is valid once the first is not kUnknown.
  Memory memory() const { return memory_.load(); }
  bool has_two_levels() const { return has_two_levels_; }

  SparseSum sparse_sum;
  RowPool row_pool;

 private:
  const Topology& topology();
  const StorePtr& store();
  const GlooDevices& devices();
  void probe_memory(TransportKind transport_kind);
  void connect_hosts(std::unique_ptr<ShmTransport> host);

  int rank_;
  int size_;
  TopologyExchange topology_exchange_;
  StorePtr shared_store_;
  GlooDevices devices_;
  std::chrono::milliseconds timeout_{};

  std::optional<Topology> topology_;
  StorePtr store_;
  std::atomic<Memory> memory_ = Memory::kUnknown;
  bool has_two_levels_ = false;
  std::string why_not_shared_;
  std::unique_ptr<ShmTransport> shm_;
  std::unique_ptr<TwoLevels> two_levels_;
  std::unique_ptr<Transport> gloo_;
  std::unique_ptr<ServerClient> servers_;
};

}  // namespace ddpd
