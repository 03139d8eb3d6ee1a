#include "daemon/setting/setting.hpp"

#include <spdlog/spdlog.h>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/host.hpp"
#include "daemon/cluster/network.hpp"
#include "daemon/launch/numa.hpp"

namespace ddpd {
namespace {

// The job's own, if its command shows that; else the one that torchrun would run with.
config::Lookup python_of(const JobSetting& setting) {
  const JobSpec& job = setting.spec;
  if (config::is_python(job.program)) return {job.program};
  const std::string python = config::default_python(setting.inherited);
  config::Lookup found =
      config::find_program(python, job.workdir, setting.variable("PATH").value_or("/usr/bin:/bin"));
  found.problem = in_quotes(python) + " " + found.problem;
  return found;
}

std::vector<std::string> courier_for(const config::Lookup& python, const Layout& layout) {
  if (exists(layout.courier())) return {layout.courier()};
  if (python.program.empty())
    throw UsageError("a job on several nodes needs a Python with torch for its store, but " +
                     python.problem);
  return {python.program, layout.python_courier()};
}

// It must have the workers' libtorch.
std::vector<std::string> server_for(const JobSetting& setting, const config::Lookup& python,
                                    const Layout& layout) {
  if (!config::is_python(setting.spec.program) && exists(layout.server())) return {layout.server()};
  if (!python.program.empty()) return {python.program, layout.server_finder()};
  if (setting.spec.plan.servers() > 0)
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

JobSetting JobSetting::prepare(JobSpec spec, Site site, Environment inherited, RunFolder folder) {
  JobSetting setting{std::move(spec), std::move(site), std::move(folder), std::move(inherited)};
  const JobSpec& job = setting.spec;
  const Layout layout;
  setting.share = Share::whole(job.workers_per_node);
  setting.log = spdlog::default_logger();
  const config::Lookup python = python_of(setting);
  setting.server = server_for(setting, python, layout);
  const auto devices = setting.variable("CUDA_VISIBLE_DEVICES");
  if (job.numa_binding != "none") setting.cpus = cpus_near_gpus(job, devices, allowed_cpus());
  if (job.virtual_local_rank && devices && !setting.site.has_task_per_worker &&
      std::ssize(config::listed_gpus(*devices)) < job.workers_per_node)
    throw UsageError(fmt::format(
        "virtual_local_rank gives each of {} workers its own GPU, but CUDA_VISIBLE_DEVICES is {}",
        job.workers_per_node, in_quotes(*devices)));
  if (!job.metrics.push.empty() && !exists(layout.pusher()))
    throw UsageError("metrics.push: this ddpd was built without prometheus-cpp's push library");
  if (!job.metrics.discovery_dir.empty()) prepare_discovery(job.metrics.discovery_dir);

  if (setting.site.nodes > 1) {
    setting.courier = courier_for(python, layout);
    if (!setting.folder) RunFolder::require_room(job);
    return setting;
  }
  require_own_endpoint(master_of_one_node(job.rendezvous));
  if (!setting.folder) setting.folder = RunFolder::create(job);
  return setting;
}

std::vector<Member> JobSetting::members(const Plan& plan) const {
  std::vector<Member> members;
  members.reserve(spec.workers_per_node);
  for (int i = 0; i < spec.workers_per_node; ++i)
    members.push_back({false, tasks.empty() ? share.first_rank + i : tasks[i].rank, i});
  for (int i = share.node; i < plan.servers(); i += share.nodes) members.push_back({true, i});
  return members;
}

std::optional<std::string> JobSetting::variable(const std::string& name, int local_rank) const {
  for (const Environment* source :
       {&spec.env, tasks.empty() ? &inherited : &tasks[local_rank].inherited}) {
    if (source->contains(name)) return source->at(name);
  }
  return std::nullopt;
}

}  // namespace ddpd
