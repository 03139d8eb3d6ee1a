#pragma once

#include <spdlog/logger.h>

#include "daemon/placement/node_placement.hpp"
#include "daemon/process/install_paths.hpp"
#include "daemon/process/spawner.hpp"
#include "daemon/runs/run_folder.hpp"

namespace ddpd {

/// The SLURM task that one worker belongs to.
struct Task {
  int rank;
  Environment inherited;
  Spawner* spawner = nullptr;  // null for the daemon's own task
};

/// A job's configuration, with what this host and this daemon add. It is constant once a Job has
/// it.
struct ResolvedJob {
  /// Checks what only this host can tell. On one node it also makes the run's folder, unless
  /// `folder` is set. It blocks, and throws UsageError.
  static ResolvedJob prepare(JobSpec spec, NodePlacement placement, Environment inherited,
                             RunFolder folder = {});

  JobSpec spec;
  NodePlacement placement;
  RunFolder folder;                      // unset if the rendezvous is to name it
  Environment inherited;                 // which the job's `env` overrides
  std::vector<Task> tasks;               // by local rank, if each worker has its own
  std::vector<std::vector<int>> cpus;    // by local rank, under numa_binding
  std::vector<std::string> store_proxy;  // its command
  std::string secret;                    // that signs the daemons' messages; may be empty
  std::vector<std::string> server;       // a parameter server's command; empty if there is none

  std::shared_ptr<spdlog::logger> log;
  bool shows_output = true;      // on the daemon's console
  bool shares_endpoint = false;  // with the jobs that this daemon runs before and after it
  LogRotation rotation;
  int first_attempt = 0;              // above 0 if a service resumes the job
  std::optional<TuningState> tuning;  // with which `hook: auto` begins, if that is the job's hook

  /// The hook with which the job starts, which is never `auto`.
  HookSpec first_hook() const;

  /// The value that a worker with this local rank gets; none if the variable is not set.
  std::optional<std::string> variable(const std::string& name, int local_rank = 0) const;

  /// Whether each worker has the rank of its SLURM task. Those have gaps once a node is missing.
  bool has_ranks_of_tasks(const RankAssignment& ranks) const {
    return !tasks.empty() && ranks.nodes == placement.nodes;
  }

  /// This node's workers in their order, then its share of the job's `servers`.
  std::vector<ProcessId> processes(const RankAssignment& ranks, int servers) const;
};

/// What differs between the attempts of a job.
struct AttemptPlan {
  int number = 0;
  RunFolder folder;
  RankAssignment ranks;
  AttemptEndpoints endpoints;
  HookSpec hook;
  int servers = 0;   // of all nodes
  int restarts = 0;  // `number`, less those that a resize has caused

  bool operator==(const AttemptPlan&) const = default;

  /// Whether standbys that were made for this plan can serve the other. Workers get the variables
  /// that differ when they are released. Parameter servers do not, and the workers of a job on one
  /// node have been set up differently.
  bool has_standbys_for(const AttemptPlan& other) const {
    if (std::tie(number, folder, hook, servers, endpoints.master_port) !=
        std::tie(other.number, other.folder, other.hook, other.servers,
                 other.endpoints.master_port))
      return false;
    return (ranks == other.ranks && endpoints == other.endpoints) ||
           (servers == 0 && ranks.nodes > 1 && other.ranks.nodes > 1);
  }
};

}  // namespace ddpd
