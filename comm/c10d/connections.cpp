#include "comm/c10d/connections.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "comm/c10d/gloo_transport.hpp"
#include "comm/c10d/shm_rendezvous.hpp"
#include "common/warn.hpp"

namespace ddpd {

Connections::Connections(c10d::ProcessGroup& group, c10::Device device)
    : rank_(group.getRank()),
      size_(group.getSize()),
      topology_exchange_(group, device),
      shared_store_(group.getStore()),
      devices_(compat::devices_of(group)) {}

Transport& Connections::transport(TransportKind transport_kind) {
  probe_memory(transport_kind);
  if (transport_kind != TransportKind::kProcessGroup && shm_) return *shm_;
  if (!gloo_) {
    gloo_ = std::make_unique<GlooTransport>(
        compat::connect_gloo(store(), "gloo", rank_, size_, devices(), timeout_));
    gloo_->set_timeout(timeout_);
  }
  return *gloo_;
}

AllReducer& Connections::all_reducer(TransportKind transport_kind) {
  probe_memory(transport_kind);
  if (transport_kind == TransportKind::kAuto && two_levels_) return *two_levels_;
  return transport(transport_kind);
}

void Connections::set_timeout(std::chrono::milliseconds timeout) {
  timeout_ = timeout;
  if (shm_) shm_->set_timeout(timeout);
  if (two_levels_) two_levels_->set_timeout(timeout);
  if (gloo_) gloo_->set_timeout(timeout);
}

void Connections::probe_memory(TransportKind transport_kind) {
  if (transport_kind == TransportKind::kProcessGroup) return;
  if (memory() == Memory::kUnknown) {
    const Topology& found = topology();
    const bool has_ranks_to_combine = std::ssize(found.leaders) < size_;
    ShmRendezvous shared;
    if (found.on_one_host() || has_ranks_to_combine) {
      shared = share_memory(*store(), found, rank_, size_, timeout_);
    } else if (found.machine_rank_count > 1) {
      shared.problem =
          "the model's ranks are on one host, but have different PID namespaces, network "
          "namespaces or users, as with a container for each task";
    }
    if (!shared.problem.empty() && transport_kind == TransportKind::kAuto)
      warn_once("gradients go through Gloo, not shared memory, because " + shared.problem);
    why_not_shared_ =
        shared.problem.empty() ? "the model's ranks are not all on one host" : shared.problem;

    if (found.on_one_host()) {
      shm_ = std::move(shared.transport);
    } else if (shared.transport) {
      connect_hosts(std::move(shared.transport));
    }
    set_timeout(timeout_);
    const Memory if_shared =
        found.has_spare_cores ? Memory::kShared : Memory::kSharedWithoutSpareCores;
    memory_ = shm_ ? if_shared : Memory::kNotShared;
  }
  if (transport_kind == TransportKind::kShm && !shm_)
    throw std::runtime_error("ddpd: transport is shm, but " + why_not_shared_);
}

void Connections::connect_hosts(std::unique_ptr<ShmTransport> host) {
  constexpr int kThreads = 2;  // so that the link does not idle between two chunks
  const std::vector<int>& leaders = topology().leaders;
  std::unique_ptr<Transport> link;
  if (const auto own = std::ranges::find(leaders, rank_); own != leaders.end()) {
    link = std::make_unique<GlooTransport>(
        compat::connect_gloo(store(), "leaders", static_cast<int>(own - leaders.begin()),
                             static_cast<int>(leaders.size()), devices(), timeout_, kThreads));
  }
  two_levels_ = std::make_unique<TwoLevels>(std::move(host), std::move(link));
  has_two_levels_ = true;
}

ServerClient& Connections::servers() {
  if (!servers_)
    servers_ = std::make_unique<ServerClient>(topology().token, rank_, size_,
                                              topology().on_one_host(), devices(), timeout_);
  servers_->set_timeout(timeout_);
  return *servers_;
}

void Connections::close() {
  shm_.reset();
  two_levels_.reset();
  gloo_.reset();
  servers_.reset();
}

const Topology& Connections::topology() {
  if (!topology_) topology_ = topology_exchange_.finish();
  return *topology_;
}

const StorePtr& Connections::store() {
  if (!store_) {
    TORCH_CHECK(shared_store_, "ddpd: this hook needs a process group that has a store");
    store_ = c10::make_intrusive<c10d::PrefixStore>(topology().token,
                                                    compat::own_connection(shared_store_));
  }
  return store_;
}

const GlooDevices& Connections::devices() {
  if (devices_.empty()) devices_ = compat::default_devices();
  return devices_;
}

}  // namespace ddpd
