#pragma once

#include "config/job_spec.hpp"

namespace ddpd {

/// Where a daemon stands in its job, as far as the job's file and SLURM say.
struct Site {
  int nodes = 1;
  std::optional<int> node = 0;  // none if the rendezvous is to give it one

  // The store, in a job on several nodes. Node 0 takes the first of the ports that is free.
  std::string host;
  std::vector<int> ports;
  std::string id;  // which all of the job's nodes have

  // Under SLURM.
  std::string slurm_job;
  std::string step;  // names it; empty unless the job takes its shape from one
  std::vector<std::string> node_names;
  bool has_task_per_worker = false;
  int tasks = 1;  // on this node
  int task = 0;   // among those
  int rank = 0;   // of the task, in the step

  /// A step's task is never started again.
  bool can_rejoin() const { return step.empty(); }
};

/// Also sets the job's workers_per_node where the step decides it. Throws UsageError rather than
/// run a job of another shape than was meant.
Site site_of(JobSpec& job, const Environment& environment);

inline constexpr const char* kLoopback = "127.0.0.1";

/// The workers' MASTER_ADDR and MASTER_PORT in a job on one node. Port 0 stands for a free one.
Address master_of_one_node(const RendezvousSpec& rendezvous);

/// One node's part of a job.
struct Share {
  int node = 0;
  int nodes = 1;
  int first_rank = 0;
  int world_size = 0;
  int first_role_rank = 0;
  int role_size = 0;
  std::string counts;  // of all nodes' workers, as SLURM writes them

  static Share whole(int workers) {
    return {0, 1, 0, workers, 0, workers, std::to_string(workers)};
  }
  bool operator==(const Share&) const = default;
};

/// Where the processes of one attempt find each other.
struct Meeting {
  std::string master_host;
  int master_port = 0;
  std::string server_host;
  int server_port = 0;
  std::string interface;  // of this node, towards the others; empty on one node

  bool operator==(const Meeting&) const = default;
};

}  // namespace ddpd
