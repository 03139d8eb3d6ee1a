#include "daemon/resolve/resolved_job.hpp"

#include <spdlog/spdlog.h>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/auto_hook.hpp"
#include "config/gpus.hpp"
#include "config/host.hpp"
#include "daemon/placement/network.hpp"
#include "daemon/placement/numa.hpp"
#include "daemon/resolve/earlier_tuning.hpp"
#include "daemon/resolve/requirements.hpp"
#include "daemon/resolve/secret.hpp"

namespace ddpd {
namespace {

// The job's interpreter, if its command starts with one; else the one that torchrun would use.
config::FoundProgram python_of(const ResolvedJob& resolved) {
  const JobSpec& job = resolved.spec;
  if (config::is_python(job.program)) return {job.program};
  const std::string python = config::default_python(resolved.inherited);
  config::FoundProgram found = config::find_program(
      python, job.workdir, resolved.variable("PATH").value_or(config::kDefaultPath));
  found.problem = in_quotes(python) + " " + found.problem;
  return found;
}

std::vector<std::string> store_proxy_for(const config::FoundProgram& python,
                                         const InstallPaths& paths) {
  if (exists(paths.store_proxy())) return {paths.store_proxy()};
  if (python.program.empty())
    throw UsageError("a job on several nodes needs a Python with torch for its store, but " +
                     python.problem);
  return {python.program, paths.python_store_proxy()};
}

// A server must use the workers' libtorch, so for a Python job a script finds the build that does.
std::vector<std::string> server_for(const ResolvedJob& resolved, const config::FoundProgram& python,
                                    const InstallPaths& paths) {
  if (!config::is_python(resolved.spec.program) && exists(paths.server())) return {paths.server()};
  if (!python.program.empty()) return {python.program, paths.server_finder()};
  if (resolved.spec.hook_spec.servers() > 0)
    throw UsageError("parameter servers are found by way of Python, but " + python.problem);
  return {};
}

void prepare_discovery(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::filesystem::path> made;
  for (auto path = folder; path.has_relative_path() && !exists(path, error);
       path = path.parent_path())
    made.push_back(path);
  error = make_writable_folder(folder);
  // Prometheus is another user, whatever this one's umask.
  for (const auto& path : made) {
    if (!error)
      permissions(path, std::filesystem::perms{0755}, std::filesystem::perm_options::add, error);
  }
  if (error)
    spdlog::warn(
        "metrics.discovery_dir: cannot write in {}: {}; the job runs, but Prometheus will not find "
        "it",
        in_quotes(folder.string()), error.message());
}

}  // namespace

ResolvedJob ResolvedJob::prepare(JobSpec spec, NodePlacement placement, Environment inherited,
                                 RunFolder folder) {
  ResolvedJob resolved{std::move(spec), std::move(placement), std::move(folder),
                       std::move(inherited)};
  const JobSpec& job = resolved.spec;
  require_enough_open_files(job, resolved.placement);
  const InstallPaths paths;
  resolved.log = spdlog::default_logger();
  resolved.rotation = job.logs.rotation();
  const config::FoundProgram python = python_of(resolved);
  resolved.server = server_for(resolved, python, paths);
  const auto devices = resolved.variable("CUDA_VISIBLE_DEVICES");
  if (job.numa_binding != "none") resolved.cpus = cpus_near_gpus(job, devices, allowed_cpus());
  if (job.virtual_local_rank && devices && !resolved.placement.has_task_per_worker &&
      std::ssize(config::listed_gpus(*devices)) < job.workers_per_node)
    throw UsageError(fmt::format(
        "virtual_local_rank gives each of {} workers its own GPU, but CUDA_VISIBLE_DEVICES is {}",
        job.workers_per_node, in_quotes(*devices)));
  if (!job.metrics.push.empty() && !exists(paths.pusher()))
    throw UsageError("metrics.push: this ddpd was built without prometheus-cpp's push library");
  if (!job.metrics.discovery_dir.empty()) prepare_discovery(job.metrics.discovery_dir);
  if (const auto error =
          job.keep.dir.empty() ? std::error_code() : make_writable_folder(job.keep.dir))
    throw UsageError(fmt::format("keep.dir: cannot write in {}: {}",
                                 in_quotes(job.keep.dir.string()), error.message()));
  if (config::is_auto(job.hook_spec)) resolved.tuning = first_tuning_state(resolved);

  if (resolved.placement.nodes > 1) {
    resolved.store_proxy = store_proxy_for(python, paths);
    resolved.secret = load_secret(job.rendezvous, /*may_create=*/true);
    if (!resolved.folder) RunFolder::require_room(job);
    return resolved;
  }
  require_own_endpoint(master_of_one_node(job.rendezvous));
  if (!resolved.folder) resolved.folder = RunFolder::create(job);
  return resolved;
}

HookSpec ResolvedJob::first_hook() const {
  if (!tuning) return spec.hook_spec;
  return {tuning->choice.name, tuning->choice.options, spec.hook_spec.script_hook};
}

std::vector<ProcessId> ResolvedJob::processes(const RankAssignment& ranks, int servers) const {
  std::vector<ProcessId> ids;
  ids.reserve(spec.workers_per_node);
  for (int i = 0; i < spec.workers_per_node; ++i)
    ids.push_back({false, has_ranks_of_tasks(ranks) ? tasks[i].rank : ranks.first_rank + i, i});
  for (int i = ranks.group_rank; i < servers; i += ranks.nodes) ids.push_back({true, i});
  return ids;
}

std::optional<std::string> ResolvedJob::variable(const std::string& name, int local_rank) const {
  for (const Environment* source :
       {&spec.env, tasks.empty() ? &inherited : &tasks[local_rank].inherited}) {
    if (source->contains(name)) return source->at(name);
  }
  return std::nullopt;
}

}  // namespace ddpd
