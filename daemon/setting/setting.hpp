#pragma once

#include <spdlog/logger.h>

#include "daemon/cluster/site.hpp"
#include "daemon/launch/layout.hpp"
#include "daemon/launch/starter.hpp"
#include "daemon/output/line_file.hpp"
#include "daemon/report/run_record.hpp"
#include "daemon/setting/run_folder.hpp"

namespace ddpd {

/// The SLURM task that one worker belongs to.
struct Task {
  int rank;
  Environment inherited;
  Starter* starter = nullptr;  // null for the daemon's own
};

/// A job, and what the daemon that runs it adds.
struct JobSetting {
  /// Checks what only this host can tell, and on one node makes the run's folder unless there is
  /// one. It blocks, and throws UsageError.
  static JobSetting prepare(JobSpec spec, Site site, Environment inherited, RunFolder folder = {});

  JobSpec spec;
  Site site;
  RunFolder folder;                    // on several nodes, none until they have met
  Environment inherited;               // under the job's `env`
  Share share;                         // on several nodes, only a guess until they have met
  std::vector<Task> tasks;             // by local rank, if each worker has its own
  std::vector<std::vector<int>> cpus;  // by local rank, under numa_binding
  std::vector<std::string> courier;    // its command
  std::vector<std::string> server;     // the same; empty if there can be none

  std::shared_ptr<spdlog::logger> log;
  bool shows_output = true;      // on the daemon's console
  bool shares_endpoint = false;  // with a service's jobs before and after it
  LogRotation rotation;

  /// What the folder holds of earlier attempts, if the job is being resumed.
  RunRecord earlier;

  /// The node's workers in their order, then its servers for `plan`.
  std::vector<Member> members(const Plan& plan) const;

  /// As a worker with this local rank gets it; none if it is not set.
  std::optional<std::string> variable(const std::string& name, int local_rank = 0) const;

  /// How long a keeper waits to see whether SLURM signals its worker too. On several nodes it is
  /// long and the same on all, or one's workers would be gone before another's are told.
  std::chrono::milliseconds stop_delay() const {
    return std::chrono::seconds(site.nodes > 1 && !site.step.empty() ? 1 : 0);
  }
};

}  // namespace ddpd
