#pragma once

#include "hooks/algorithms/sparse_rows.hpp"
#include "hooks/channel/introduction.hpp"
#include "hooks/channel/sparse_gradient.hpp"
#include "hooks/channel/tensors.hpp"
#include "hooks/server/client.hpp"

namespace ddpd {

/// A model's own connections to its other ranks and to the servers, each made on first use. Since
/// nothing else uses them, the order of the script's collectives cannot matter.
///
/// It is made on the training thread, and then belongs to the model's lane, except where noted.
class Links {
 public:
  enum class Memory { kUnknown, kNotShared, kShared, kSharedWithoutSpareCores };

  Links(c10d::ProcessGroup& group, c10::Device device);

  /// Shared memory if the route and all ranks allow it, and otherwise a Gloo group over the same
  /// ranks. Blocks for the other ranks the first time.
  Transport& transport(Route route);
  ServerClient& servers();

  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }

  /// Hangs up, which the other ranks notice.
  void close();

  /// For any thread.
  Memory memory() const { return memory_.load(); }

  SparseSum sparse_sum;
  RowPool row_pool;

 private:
  const Company& company();
  const StorePtr& store();
  const GlooDevices& devices();
  std::string share_memory();

  int rank_;
  int size_;
  Introduction introduction_;
  StorePtr shared_store_;
  GlooDevices devices_;
  std::chrono::milliseconds timeout_{};

  std::optional<Company> company_;
  StorePtr store_;
  std::atomic<Memory> memory_ = Memory::kUnknown;
  std::string why_not_shared_;
  std::unique_ptr<Transport> shm_;
  std::unique_ptr<Transport> gloo_;
  std::unique_ptr<ServerClient> servers_;
};

}  // namespace ddpd
