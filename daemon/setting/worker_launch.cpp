#include "daemon/setting/worker_launch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "common/text.hpp"
#include "config/host.hpp"
#include "hooks/server/protocol.hpp"
#include "hooks/switching/board.hpp"
#include "metrics/record/region.hpp"

namespace ddpd {
namespace {

// Scripts take LOCAL_RANK for the number of their GPU, and SLURM may show each task only its own.
int local_rank_of(const JobSetting& setting, const Member& worker) {
  if (setting.spec.virtual_local_rank) return 0;
  const auto gpus =
      config::listed_gpus(setting.variable("CUDA_VISIBLE_DEVICES", worker.local).value_or(""));
  return setting.tasks.empty() || gpus.empty() ? worker.local
                                               : worker.local % static_cast<int>(gpus.size());
}

Environment torchrun_variables(const JobSetting& setting, const AttemptFacts& facts,
                               const Member& worker) {
  using std::to_string;
  const JobSpec& job = setting.spec;
  const Share& share = setting.share;
  return {
      {"RANK", to_string(worker.index)},
      {"LOCAL_RANK", to_string(local_rank_of(setting, worker))},
      {"ROLE_RANK",
       to_string(setting.tasks.empty() ? share.first_role_rank + worker.local : worker.index)},
      {"GROUP_RANK", to_string(share.node)},
      {"ROLE_NAME", job.role},
      {"WORLD_SIZE", to_string(share.world_size)},
      {"LOCAL_WORLD_SIZE", to_string(job.workers_per_node)},
      {"ROLE_WORLD_SIZE", to_string(share.role_size)},
      {"GROUP_WORLD_SIZE", to_string(share.nodes)},
      {"MASTER_ADDR", facts.meeting.master_host},
      {"MASTER_PORT", to_string(facts.meeting.master_port)},
      {"TORCHELASTIC_RESTART_COUNT", to_string(facts.attempt)},
      {"TORCHELASTIC_MAX_RESTARTS", to_string(job.restart.max)},
      {"TORCHELASTIC_RUN_ID", job.rendezvous.id.empty() ? setting.folder.id() : job.rendezvous.id},
      // Rank 0 hosts the store, so that every attempt has a fresh one.
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {"TORCHELASTIC_ERROR_FILE",
       setting.folder.logs(facts.attempt) / (worker.stem() + ".error.json")},
  };
}

// As if SLURM had started each worker as a task. Libraries that read these would otherwise take all
// of a node's workers for one rank.
void agree_with_ranks(const JobSetting& setting, Environment& env) {
  std::vector<int> ranks;
  for (const Member& worker : setting.members({})) ranks.push_back(worker.index);
  env["SLURM_PROCID"] = env["RANK"];
  env["SLURM_LOCALID"] = env["LOCAL_RANK"];
  env["SLURM_NODEID"] = env["GROUP_RANK"];
  env["SLURM_NTASKS"] = env["SLURM_NPROCS"] = env["WORLD_SIZE"];
  env["SLURM_NTASKS_PER_NODE"] = env["LOCAL_WORLD_SIZE"];
  env["SLURM_TASKS_PER_NODE"] = setting.share.counts;
  env["SLURM_GTIDS"] = fmt::to_string(fmt::join(ranks, ","));
  if (!env.contains("SLURM_STEP_NUM_TASKS")) return;
  env["SLURM_STEP_NUM_TASKS"] = env["WORLD_SIZE"];
  env["SLURM_STEP_TASKS_PER_NODE"] = setting.share.counts;
}

// It may itself run under a worker, whose plan is not this job's, or under systemd.
bool is_for_the_daemon(std::string_view variable) {
  constexpr std::array kPrefixes{"DDPD_HOOK",     "DDPD_PER_BUCKET", "DDPD_SERVER",
                                 "DDPD_STANDBY",  "NOTIFY_SOCKET",   "WATCHDOG_PID",
                                 "WATCHDOG_USEC", "JOURNAL_STREAM"};
  return std::ranges::any_of(
      kPrefixes, [variable](const char* prefix) { return variable.starts_with(prefix); });
}

// merge() and emplace() keep what is there, so the strongest source comes first.
Environment worker_variables(const JobSetting& setting, const Layout& layout,
                             const AttemptFacts& facts, const Member& worker, Environment common) {
  const JobSpec& job = setting.spec;
  Environment env = torchrun_variables(setting, facts, worker);
  env.merge(job.plan.to_environment());
  env.emplace(switching::kBoardVariable, facts.board_address);
  env.emplace(switching::kSeatVariable, std::to_string(worker.local));
  env.emplace("DDPD_STACK_FILE", setting.folder.logs(facts.attempt) / (worker.stem() + ".stack"));
  if (job.metrics.per_bucket) env.emplace(region::kPerBucketVariable, "1");
  env.emplace("DDPD_BACKEND", job.backend);
  env.emplace("DDPD_WORKDIR", job.workdir);
  if (job.virtual_local_rank) {
    // ROCm's variable comes first there, and torchrun then sets both.
    const bool is_rocm =
        common.contains("HIP_VISIBLE_DEVICES") && !common["HIP_VISIBLE_DEVICES"].empty();
    const auto gpus =
        config::listed_gpus(common[is_rocm ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES"]);
    const std::string own =
        gpus.empty() ? std::to_string(worker.local) : gpus[worker.local % gpus.size()];
    env.emplace("CUDA_VISIBLE_DEVICES", own);
    if (is_rocm) env.emplace("HIP_VISIBLE_DEVICES", own);
  }
  env.merge(common);
  env.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  env.emplace("PYTHONUNBUFFERED", "1");
  if (job.workers_per_node > 1) env.emplace("OMP_NUM_THREADS", "1");
  if (env.contains("SLURM_PROCID")) agree_with_ranks(setting, env);

  std::string& python_path = env["PYTHONPATH"];
  python_path = fmt::format("{}:{}{}{}", layout.startup().string(), layout.python().string(),
                            python_path.empty() ? "" : ":", python_path);
  return env;
}

Environment users_variables(const JobSpec& job, const Environment& inherited) {
  Environment env = job.env;
  env.emplace("PWD", job.workdir);
  for (const auto& variable : inherited) {
    if (!is_for_the_daemon(variable.first)) env.insert(variable);
  }
  return env;
}

std::vector<std::string> as_words(const Environment& env) {
  std::vector<std::string> words;
  for (const auto& [name, value] : env) words.push_back(fmt::format("{}={}", name, value));
  return words;
}

}  // namespace

keeper::Launch launch_of(const JobSetting& setting, const Layout& layout, const AttemptFacts& facts,
                         Member member, const std::string& region_address, bool stands_by) {
  const JobSpec& job = setting.spec;
  Environment env = users_variables(
      job, setting.tasks.empty() ? setting.inherited : setting.tasks[member.local].inherited);
  env[region::kVariable] = region_address;
  // Whatever the hook, since a live switch may bring servers.
  env[rpc::kHostVariable] = facts.meeting.server_host;
  env[rpc::kPortVariable] = std::to_string(facts.meeting.server_port);
  // Gloo would go by the host's name, which may be loopback, or on another network.
  if (!facts.meeting.interface.empty()) env.emplace("GLOO_SOCKET_IFNAME", facts.meeting.interface);

  keeper::Launch launch{
      .program = job.program, .workdir = job.workdir, .grace_ns = job.stop_grace.count()};
  if (member.is_server) {
    launch.program = setting.server.at(0);
    launch.arguments = setting.server;
    // Workers that are told to stop may need it for a last step.
    launch.ignored_signals = {kOutsideSignals.begin(), kOutsideSignals.end()};
    env[rpc::kIndexVariable] = std::to_string(member.index);
  } else {
    if (stands_by) {
      launch.ignored_signals = {SIGUSR1, SIGUSR2};
      env["DDPD_STANDBY"] = std::to_string(keeper::kReleaseFd);
    }
    if (!setting.cpus.empty()) launch.cpus = setting.cpus[member.local];
    env = worker_variables(setting, layout, facts, member, std::move(env));
    for (const std::string& word : job.command)
      launch.arguments.push_back(replaced(word, "${local_rank}", env["LOCAL_RANK"]));
  }
  launch.environment = as_words(env);
  return launch;
}

keeper::Launch courier_launch(const JobSetting& setting) {
  // The native one must find its own libtorch, whatever the job's library path.
  Environment env =
      setting.courier.size() > 1 ? users_variables(setting.spec, setting.inherited) : Environment();
  env["TORCH_CPP_LOG_LEVEL"] = "ERROR";
  env["OMP_NUM_THREADS"] = "1";
  return {.program = setting.courier.front(),
          .workdir = "/",
          .arguments = setting.courier,
          .environment = as_words(env)};
}

}  // namespace ddpd
