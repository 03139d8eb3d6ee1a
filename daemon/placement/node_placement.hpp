#pragma once

#include "config/job_spec.hpp"

namespace ddpd {

/// This node's position in its job, as derived from the job file and SLURM's variables.
struct NodePlacement {
  int nodes = 1;                 // the most, in an elastic job
  std::optional<int> min_nodes;  // only in an elastic job, and then less than `nodes`
  std::optional<int> node = 0;   // this node's rank; none if the rendezvous assigns it

  // Where the store is, in a multi-node job. Node 0 listens on the first free port of `ports`.
  std::string host;
  std::string fallback_host;  // a SLURM step's first node, tried if `host` does not answer
  std::vector<int> ports;
  std::string id;      // the rendezvous id, which is the same on all nodes
  std::string advice;  // a hint for the user, in case the nodes do not meet

  // The rest is set only under SLURM.
  std::string slurm_job;
  std::string step;  // "job.step.restart"; empty unless a step determines the job's shape
  std::vector<std::string> node_names;
  bool has_task_per_worker = false;
  int tasks = 1;            // the number of tasks on this node
  int task = 0;             // this task's index on the node (SLURM_LOCALID)
  int rank = 0;             // this task's index in the step (SLURM_PROCID)
  bool lacks_srun = false;  // a multi-node job was started in an allocation, but not by srun

  /// Why this node of a SLURM step cannot run the job; empty if it can. If the node just exited,
  /// the others would wait for it. So it joins the rendezvous with this error, and all exit
  /// together.
  std::string fatal_error;

  const std::string& host_of_node_0() const {
    return node_names.empty() ? host : node_names.front();
  }

  bool is_elastic() const { return min_nodes.has_value(); }
  int fewest_nodes() const { return min_nodes.value_or(nodes); }

  /// A lost node can rejoin only outside a SLURM step, since SLURM never restarts a step's task.
  bool can_rejoin() const { return step.empty(); }

  /// How long a keeper waits to see whether SLURM sends its worker a stop signal too. It is the
  /// same on all nodes, or one node's workers would be gone before another's are told.
  std::chrono::milliseconds stop_delay() const {
    return std::chrono::seconds(nodes > 1 && !step.empty() ? 1 : 0);
  }
};

/// Derives the placement from the job and the environment, and sets job.workers_per_node if the
/// SLURM step decides it. Throws UsageError if the job would run with another shape than was meant.
NodePlacement read_placement(JobSpec& job, const Environment& environment);

inline constexpr const char* kLoopback = "127.0.0.1";
bool is_loopback(const std::string& host);

/// Returns the workers' MASTER_ADDR and MASTER_PORT for a one-node job. Port 0 means any free port.
Address master_of_one_node(const RendezvousSpec& rendezvous);

/// One node's part of an attempt.
struct RankAssignment {
  int node = 0;        // its number, which it keeps for the whole run
  int group_rank = 0;  // its place among the attempt's nodes; `node`, unless the job is elastic
  int nodes = 1;
  int first_rank = 0;
  int world_size = 0;
  int first_role_rank = 0;
  int role_size = 0;
  std::string counts;  // of all nodes' workers, as SLURM writes them

  bool operator==(const RankAssignment&) const = default;
};

/// Where the processes of one attempt find each other.
struct AttemptEndpoints {
  std::string master_host;
  int master_port = 0;
  std::string server_host;
  int server_port = 0;
  std::string interface;  // of this node, towards the others; empty on one node

  bool operator==(const AttemptEndpoints&) const = default;
};

}  // namespace ddpd
