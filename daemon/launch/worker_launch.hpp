#pragma once

#include "config/job_spec.hpp"
#include "daemon/keeper/protocol.hpp"
#include "daemon/launch/member.hpp"

namespace ddpd {

inline constexpr const char* kMasterAddress = "127.0.0.1";

/// What all workers of one attempt share.
struct AttemptFacts {
  Environment inherited;
  std::vector<std::filesystem::path> python_path;  // goes before the job's own
  std::filesystem::path server_program;
  std::string run_id;
  std::filesystem::path log_folder;
  int attempt = 0;
  int master_port = 0;
  int server_port = 0;
  std::string board_address;
};

/// How to start a member. A worker is the job's command in torchrun's environment, with ddpd's plan
/// added.
keeper::Launch launch_of(const JobSpec& job, const AttemptFacts& facts, Member member,
                         const std::string& region_address, bool stands_by);

/// Throws UsageError in a SLURM allocation where a one-node job would silently be the wrong job.
void require_single_task(const Environment& environment);

}  // namespace ddpd
