#include "comm/c10d/topology.hpp"

#include <ATen/Parallel.h>
#include <sched.h>

#include <random>
#include <set>

#include "comm/compat/transfers.hpp"
#include "comm/transport/shared_memory.hpp"
#include "protocol/job_variable.hpp"

namespace ddpd {
namespace {

struct PeerInfo {
  std::array<uint32_t, 4> token;
  uint64_t machine;
  uint64_t host;
  int64_t threads;
  int64_t local_workers;  // workers on its host, in this group or not
  cpu_set_t cores;
};

PeerInfo own_info() {
  const std::string local_workers = job_variable("LOCAL_WORLD_SIZE").value_or("0");
  PeerInfo info{.machine = machine_identity(),
                .host = host_identity(),
                .threads = at::get_num_threads(),
                .local_workers = std::strtol(local_workers.c_str(), nullptr, 10)};
  std::random_device random;
  std::ranges::generate(info.token, std::ref(random));
  if (::sched_getaffinity(0, sizeof info.cores, &info.cores) != 0)
    std::memset(&info.cores, 0xFF, sizeof info.cores);
  return info;
}

}  // namespace

TopologyExchange::TopologyExchange(c10d::ProcessGroup& group, c10::Device device)
    : rank_(group.getRank()), peers_(1) {
  PeerInfo info = own_info();
  const at::Tensor on_host =
      at::empty({sizeof info}, at::TensorOptions(at::kByte).pinned_memory(!device.is_cpu()));
  mine_ = {on_host.copy_(borrow(bytes_of(info))).to(device, /*non_blocking=*/true)};
  for (int rank = 0; rank < group.getSize(); ++rank) peers_[0].push_back(at::empty_like(mine_[0]));
  work_ = group.allgather(peers_, mine_);
}

Topology TopologyExchange::finish() {
  work_->wait();
  std::vector<PeerInfo> peers(peers_[0].size());
  for (size_t i = 0; i < peers.size(); ++i) borrow(bytes_of(peers[i])).copy_(peers_[0][i]);

  const PeerInfo& own = peers[rank_];
  Topology topology{.token = c10::str("ddpd/", c10::Join("-", peers.front().token))};
  std::set<uint64_t> hosts;
  cpu_set_t cores = own.cores;
  int64_t ranks = 0;
  int64_t threads = own.threads;
  for (int rank = 0; const PeerInfo& peer : peers) {
    if (hosts.insert(peer.host).second) topology.leaders.push_back(rank);
    if (peer.host == own.host) topology.host_ranks.push_back(rank);
    if (peer.machine == own.machine) {
      ++topology.machine_rank_count;
      CPU_OR(&cores, &cores, &peer.cores);
      ranks =
          std::max({ranks, peer.local_workers, static_cast<int64_t>(topology.machine_rank_count)});
      threads = std::min(threads, peer.threads);
    }
    ++rank;
  }
  topology.oversubscribed = ranks > CPU_COUNT(&cores);
  topology.has_spare_cores = ranks * (threads + 1) <= CPU_COUNT(&cores);
  topology.threads = std::max<int64_t>(1, std::min(threads, CPU_COUNT(&cores) / ranks));
  return topology;
}

}  // namespace ddpd
