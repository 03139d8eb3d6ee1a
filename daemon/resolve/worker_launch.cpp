#include "daemon/resolve/worker_launch.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "common/text.hpp"
#include "config/gpus.hpp"
#include "protocol/variables.hpp"

namespace ddpd {
namespace {

// Scripts take LOCAL_RANK for the number of their GPU, and SLURM may show each task only its own.
int local_rank_of(const ResolvedJob& resolved, const ProcessId& worker) {
  if (resolved.spec.virtual_local_rank) return 0;
  const auto gpus = config::assigned_gpus(
      [&](const char* name) { return resolved.variable(name, worker.local); });
  return resolved.tasks.empty() || gpus.empty() ? worker.local
                                                : worker.local % static_cast<int>(gpus.size());
}

Environment torchrun_variables(const ResolvedJob& resolved, const AttemptPlan& plan,
                               const ProcessId& worker) {
  using std::to_string;
  const JobSpec& job = resolved.spec;
  const RankAssignment& ranks = plan.ranks;
  return {
      {"RANK", to_string(worker.index)},
      {"LOCAL_RANK", to_string(local_rank_of(resolved, worker))},
      {"ROLE_RANK",
       to_string(resolved.has_ranks_of_tasks(ranks) ? worker.index
                                                    : ranks.first_role_rank + worker.local)},
      {"GROUP_RANK", to_string(ranks.group_rank)},
      {"ROLE_NAME", job.role},
      {"WORLD_SIZE", to_string(ranks.world_size)},
      {"LOCAL_WORLD_SIZE", to_string(job.workers_per_node)},
      {"ROLE_WORLD_SIZE", to_string(ranks.role_size)},
      {"GROUP_WORLD_SIZE", to_string(ranks.nodes)},
      {"MASTER_ADDR", plan.endpoints.master_host},
      {"MASTER_PORT", to_string(plan.endpoints.master_port)},
      {"TORCHELASTIC_RESTART_COUNT", to_string(plan.restarts)},
      {"TORCHELASTIC_MAX_RESTARTS", to_string(job.restart.max)},
      {"TORCHELASTIC_RUN_ID", job.rendezvous.id.empty() ? plan.folder.id() : job.rendezvous.id},
      // Rank 0 starts the store's process, so that every attempt has a fresh one.
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {"TORCHELASTIC_ERROR_FILE", plan.folder.logs(plan.number) / (worker.stem() + ".error.json")},
  };
}

// Sets SLURM's variables as if it had started each worker as a task. Libraries that read them would
// otherwise take all of a node's workers for one rank.
void set_slurm_variables(const ResolvedJob& resolved, const AttemptPlan& plan, const ProcessId& own,
                         Environment& env) {
  std::vector<int> ranks;
  for (const ProcessId& worker : resolved.processes(plan.ranks, 0)) ranks.push_back(worker.index);
  env["SLURM_PROCID"] = env["RANK"];
  // Where each task sees only its own GPU, every LOCAL_RANK is 0, and this still tells them apart.
  env["SLURM_LOCALID"] = resolved.tasks.empty() ? env["LOCAL_RANK"] : std::to_string(own.local);
  env["SLURM_NODEID"] = env["GROUP_RANK"];
  env["SLURM_NTASKS"] = env["SLURM_NPROCS"] = env["WORLD_SIZE"];
  env["SLURM_NTASKS_PER_NODE"] = env["LOCAL_WORLD_SIZE"];
  env["SLURM_TASKS_PER_NODE"] = plan.ranks.counts;
  env["SLURM_GTIDS"] = fmt::to_string(fmt::join(ranks, ","));
  if (!env.contains("SLURM_STEP_NUM_TASKS")) return;
  env["SLURM_STEP_NUM_TASKS"] = env["WORLD_SIZE"];
  env["SLURM_STEP_TASKS_PER_NODE"] = plan.ranks.counts;
}

// Whether workers must not inherit a variable. The daemon may run under systemd, or under a worker
// of another job.
bool is_for_the_daemon(std::string_view variable) {
  constexpr std::array kPrefixes{"DDPD_HOOK",
                                 "DDPD_KEEP",
                                 "DDPD_PER_BUCKET",
                                 "DDPD_SERVER",
                                 "DDPD_STANDBY",
                                 "NOTIFY_SOCKET",
                                 "WATCHDOG_PID",
                                 "WATCHDOG_USEC",
                                 "JOURNAL_STREAM",
                                 "DDPD_NO_DEVICE_TIMING",
                                 "DDPD_NO_FINITE_CHECK",
                                 "DDPD_NO_REPLICA_CHECK"};
  return std::ranges::any_of(
      kPrefixes, [variable](const char* prefix) { return variable.starts_with(prefix); });
}

Environment keep_variables(const ResolvedJob& resolved, const AttemptPlan& plan) {
  const JobSpec& job = resolved.spec;
  Environment env{{variable::kKeepAttempt, std::to_string(plan.number)},
                  {variable::kKeepJob, job.name}};
  if (job.restart.max > 0 || resolved.placement.is_elastic()) env[variable::kKeepHandsOver] = "1";
  if (!job.keep.dir.empty()) env[variable::kKeepDir] = job.keep.dir;
  if (job.keep.every) env[variable::kKeepEvery] = std::to_string(in_seconds(*job.keep.every));
  return env;
}

// merge() and emplace() keep what is there, so the strongest source comes first.
Environment worker_variables(const ResolvedJob& resolved, const InstallPaths& paths,
                             const AttemptPlan& plan, const ProcessId& worker, Environment common) {
  const JobSpec& job = resolved.spec;
  Environment env = torchrun_variables(resolved, plan, worker);
  env.merge(plan.hook.to_environment());
  env.merge(keep_variables(resolved, plan));
  env.emplace(variable::kRankSlot, std::to_string(worker.local));
  env.emplace(variable::kStackFile, plan.folder.logs(plan.number) / (worker.stem() + ".stack"));
  if (job.metrics.per_bucket) env.emplace(variable::kPerBucket, "1");
  if (!job.metrics.device_timing) env.emplace(variable::kNoDeviceTiming, "1");
  if (job.guard.non_finite == "off") env.emplace(variable::kNoFiniteCheck, "1");
  if (job.guard.replicas == "off") env.emplace(variable::kNoReplicaCheck, "1");
  env.emplace(variable::kBackend, job.backend);
  env.emplace(variable::kWorkdir, job.workdir);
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
  if (env.contains("SLURM_PROCID")) set_slurm_variables(resolved, plan, worker, env);

  std::string& python_path = env["PYTHONPATH"];
  python_path = fmt::format("{}:{}{}{}", paths.startup().string(), paths.python().string(),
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

}  // namespace

keeper::Launch launch_of(const ResolvedJob& resolved, const InstallPaths& paths,
                         const AttemptPlan& plan, ProcessId id, const Environment& shared_memory,
                         bool is_standby) {
  const JobSpec& job = resolved.spec;
  Environment env = users_variables(
      job, resolved.tasks.empty() ? resolved.inherited : resolved.tasks[id.local].inherited);
  for (const auto& [name, address] : shared_memory) env[name] = address;
  // These are set under any hook, since a live switch may bring servers.
  env[variable::kServerHost] = plan.endpoints.server_host;
  env[variable::kServerPort] = std::to_string(plan.endpoints.server_port);
  // Gloo would use the host name's address, which may be loopback, or on another network.
  if (!plan.endpoints.interface.empty())
    env.emplace("GLOO_SOCKET_IFNAME", plan.endpoints.interface);

  keeper::Launch launch{
      .program = job.program, .workdir = job.workdir, .grace_ns = job.stop_grace.count()};
  if (id.is_server) {
    launch.program = resolved.server.at(0);
    launch.arguments = resolved.server;
    // A server ignores stop signals, since workers that get them may need it for a last step.
    launch.ignored_signals = {kBatchSignals.begin(), kBatchSignals.end()};
    env[variable::kServerIndex] = std::to_string(id.index);
  } else {
    if (is_standby) {
      launch.ignored_signals = {SIGUSR1, SIGUSR2};
      env[variable::kStandby] = std::to_string(keeper::kReleaseFd);
    }
    if (!resolved.cpus.empty()) launch.cpus = resolved.cpus[id.local];
    env = worker_variables(resolved, paths, plan, id, std::move(env));
    for (const std::string& word : job.command)
      launch.arguments.push_back(replaced(word, "${local_rank}", env["LOCAL_RANK"]));
  }
  launch.environment = as_assignments(env);
  return launch;
}

keeper::Launch store_proxy_launch(const ResolvedJob& resolved, const std::string& private_queue) {
  // The native proxy must find its own libtorch, whatever the job's library path.
  Environment env = resolved.store_proxy.size() > 1
                        ? users_variables(resolved.spec, resolved.inherited)
                        : Environment();
  env["TORCH_CPP_LOG_LEVEL"] = "ERROR";
  env["OMP_NUM_THREADS"] = "1";
  env[variable::kPrivateQueue] = private_queue;  // any user can read a process's arguments
  return {.program = resolved.store_proxy.front(),
          .workdir = "/",
          .arguments = resolved.store_proxy,
          .environment = as_assignments(env)};
}

}  // namespace ddpd
