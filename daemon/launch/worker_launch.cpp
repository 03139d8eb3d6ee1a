#include "daemon/launch/worker_launch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "hooks/server/protocol.hpp"
#include "hooks/switching/board.hpp"
#include "metrics/record/region.hpp"

namespace ddpd {
namespace {

Environment torchrun_variables(const JobSpec& job, const AttemptFacts& facts, int rank) {
  const std::string index = std::to_string(rank);
  const std::string size = std::to_string(job.workers_per_node);
  return {
      {"RANK", index},
      {"LOCAL_RANK", index},
      {"ROLE_RANK", index},
      {"GROUP_RANK", "0"},
      {"ROLE_NAME", "default"},
      {"WORLD_SIZE", size},
      {"LOCAL_WORLD_SIZE", size},
      {"ROLE_WORLD_SIZE", size},
      {"GROUP_WORLD_SIZE", "1"},
      {"MASTER_ADDR", kMasterAddress},
      {"MASTER_PORT", std::to_string(facts.master_port)},
      {"TORCHELASTIC_RESTART_COUNT", std::to_string(facts.attempt)},
      {"TORCHELASTIC_MAX_RESTARTS", std::to_string(job.restart.max)},
      {"TORCHELASTIC_RUN_ID", facts.run_id},
      // Rank 0 hosts the store, so that every attempt has a fresh one.
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {"TORCHELASTIC_ERROR_FILE", facts.log_folder / fmt::format("rank-{}.error.json", rank)},
  };
}

// It may itself run under a worker, whose plan is not this job's, or under systemd.
bool is_for_the_daemon(std::string_view variable) {
  constexpr std::array kPrefixes{"DDPD_HOOK",    "DDPD_SERVER",   "DDPD_STANDBY",  "NOTIFY_SOCKET",
                                 "WATCHDOG_PID", "WATCHDOG_USEC", "JOURNAL_STREAM"};
  return std::ranges::any_of(
      kPrefixes, [variable](const char* prefix) { return variable.starts_with(prefix); });
}

std::string with_local_rank(std::string word, int rank) {
  constexpr std::string_view kMacro = "${local_rank}";
  for (size_t at = 0; (at = word.find(kMacro, at)) != std::string::npos;) {
    word.replace(at, kMacro.size(), std::to_string(rank));
  }
  return word;
}

// merge() and emplace() keep what is there, so the strongest source comes first.
Environment worker_variables(const JobSpec& job, const AttemptFacts& facts, int rank,
                             Environment common) {
  Environment env = torchrun_variables(job, facts, rank);
  env.merge(job.plan.to_environment());
  env.emplace("DDPD_BACKEND", job.backend);
  env.emplace("DDPD_WORKDIR", job.workdir);
  env.merge(common);
  env.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  env.emplace("PYTHONUNBUFFERED", "1");
  if (job.workers_per_node > 1) env.emplace("OMP_NUM_THREADS", "1");

  std::string& python_path = env["PYTHONPATH"];
  for (const auto& folder : facts.python_path | std::views::reverse) {
    python_path.insert(0, folder.string() + (python_path.empty() ? "" : ":"));
  }
  return env;
}

}  // namespace

keeper::Launch launch_of(const JobSpec& job, const AttemptFacts& facts, Member member,
                         const std::string& region_address, bool stands_by) {
  Environment env = job.env;
  env.emplace("PWD", job.workdir);
  for (const auto& variable : facts.inherited) {
    if (!is_for_the_daemon(variable.first)) env.insert(variable);
  }
  env[region::kVariable] = region_address;
  // Whatever the hook, since a live switch may bring servers.
  env[rpc::kHostVariable] = kMasterAddress;
  env[rpc::kPortVariable] = std::to_string(facts.server_port);

  keeper::Launch launch{.program = job.program,
                        .workdir = job.workdir,
                        .grace_ns = job.stop_grace.count(),
                        .ignores_warnings = member.is_server || stands_by};
  if (member.is_server) {
    launch.program = facts.server_program;
    launch.arguments = {facts.server_program};
    env[rpc::kIndexVariable] = std::to_string(member.index);
  } else {
    for (const std::string& word : job.command)
      launch.arguments.push_back(with_local_rank(word, member.index));
    env[switching::kBoardVariable] = facts.board_address;
    env[switching::kSeatVariable] = std::to_string(member.index);
    if (stands_by) env["DDPD_STANDBY"] = std::to_string(keeper::kReleaseFd);
    env = worker_variables(job, facts, member.index, std::move(env));
  }
  for (const auto& [name, value] : env)
    launch.environment.push_back(fmt::format("{}={}", name, value));
  return launch;
}

void require_single_task(const Environment& environment) {
  const bool in_step = environment.contains("SLURM_STEP_NUM_TASKS");
  const auto count = environment.find(in_step ? "SLURM_STEP_NUM_TASKS" : "SLURM_JOB_NUM_NODES");
  if (count == environment.end() || count->second == "1") return;
  throw UsageError(
      fmt::format("{} is {}, but ddpd runs a job from one task on one node; use `srun --nodes=1 "
                  "--ntasks=1 ddpd run ...`",
                  count->first, in_quotes(count->second)));
}

}  // namespace ddpd
