#pragma once

#include "comm/compat/groups.hpp"

namespace ddpd {

/// Where the ranks of a group run, relative to each other. Ranks are on one host if they are on one
/// machine, in the same namespaces, and under the same user.
struct Topology {
  std::string token;            // a random prefix for this communicator's keys in stores
  std::vector<int> leaders;     // the first rank of each host, in rising order
  std::vector<int> host_ranks;  // the ranks of this host, in rising order
  size_t machine_rank_count;    // of this machine

  // These three are the same on all ranks of a host.
  bool oversubscribed;   // the machine has more ranks than cores
  bool has_spare_cores;  // each rank can have a core besides those of its compute threads
  size_t threads;        // that each rank has, with a core for each

  bool on_one_host() const { return leaders.size() == 1; }
};

/// Gathers each rank's host and cores, and derives the Topology. It is the only collective that
/// ddpd adds to a model's group. It starts with the first reduction, where all ranks are at the
/// same point in the group's order of collectives, and only the CommThread waits for it.
class TopologyExchange {
 public:
  TopologyExchange(c10d::ProcessGroup& group, c10::Device device);

  /// Blocks until all ranks have started theirs. Call it once.
  Topology finish();

 private:
  int rank_;
  std::vector<at::Tensor> mine_;  // kept here: NCCL releases it at wait(), maybe before reading it
  std::vector<std::vector<at::Tensor>> peers_;
  c10::intrusive_ptr<c10d::Work> work_;
};

}  // namespace ddpd
