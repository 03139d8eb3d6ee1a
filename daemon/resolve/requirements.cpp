#include "daemon/resolve/requirements.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/auto_hook.hpp"
#include "config/host.hpp"
#include "config/python_command.hpp"
#include "daemon/process/install_paths.hpp"
#include "protocol/keeper.hpp"

namespace ddpd {
namespace {

constexpr unsigned kSecondsForPython = 30;
constexpr size_t kLongestAdvice = 16 << 10;
constexpr int kAdviceFd = 3;  // not stdout, where a sitecustomize may print

// For stdout, stderr, the keeper's socket, the metrics region and the log. A standby has no log
// yet, but a standby worker has the pipe that releases it.
constexpr int kFilesPerProcess = 5;
constexpr int kFilesPerStandbyServer = 4;

// The daemon holds 20 for itself, and about 12 more while it starts a process. The rest is for a
// store proxy or a standby's ports, and for a few clients.
constexpr int kFilesOfDaemon = 43;

// A keeper's descriptors, at most 9, are first copied to numbers above its highest.
constexpr rlim_t kFewestFiles = keeper::kHighestFd + 1 + 9;

// What `words` write to kAdviceFd, in the workers' folder and environment.
std::string advice_from(std::vector<std::string> words, const JobSpec& job) {
  Environment environment = job.env;
  environment.merge(current_environment());
  std::vector<std::string> variables = as_assignments(environment);
  const std::vector<char*> argv = keeper::pointers_to(words);
  const std::vector<char*> envp = keeper::pointers_to(variables);

  const UniqueFd advice = file_in_memory("ddpd-advice", "");
  const pid_t child = checked(::fork(), "cannot start the job's Python");
  if (child == 0) {
    const int null = ::open("/dev/null", O_RDWR);
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) ::dup2(null, fd);
    ::dup2(advice.get(), kAdviceFd);
    ::fcntl(kAdviceFd, F_SETFD, 0);  // in case it had that number already
    ::alarm(kSecondsForPython);
    if (::chdir(job.workdir.c_str()) == 0) ::execve(argv[0], argv.data(), envp.data());
    ::_exit(1);
  }
  ::waitpid(child, nullptr, 0);
  ::lseek(advice.get(), 0, SEEK_SET);
  return read_all(advice.get(), kLongestAdvice);
}

}  // namespace

void require_native_hooks(const JobSpec& job, const HookSpec& hook_spec) {
  if (config::is_auto(hook_spec)) return;  // it stays with allreduce if they are missing
  const bool has_python_twin = hook_spec.name == "allreduce" || hook_spec.name == "python";
  if ((has_python_twin && !hook_spec.insists_on_shm()) || !config::is_python(job.program)) return;
  const auto python = config::PythonCommand::of(job.command);
  // These skip ddpd's start-up module, so no hook is applied.
  if (python.switches.find_first_of("IES") != std::string::npos) return;

  std::vector<std::string> words{job.program};
  if (python.switches.find('s') != std::string::npos) words.emplace_back("-s");
  // The script's folder comes first on its sys.path, and may hold a torch.
  words.insert(words.end(), {InstallPaths().hook_finder(), std::to_string(kAdviceFd),
                             (job.workdir / python.script).parent_path()});
  const std::string advice = advice_from(std::move(words), job);
  if (advice.empty()) return;
  throw UsageError(
      (has_python_twin ? "cannot use transport shm" : "cannot apply hook " + hook_spec.name) +
      ": " + printable(advice));
}

void require_enough_open_files(const JobSpec& job, const NodePlacement& placement) {
  const int workers = job.workers_per_node;
  const int servers =
      (job.hook_spec.servers() + placement.fewest_nodes() - 1) / placement.fewest_nodes();
  const bool has_standbys = job.restart.standby && (job.restart.max > 0 || placement.is_elastic());
  const int other_tasks = placement.tasks - 1;  // a socket for each
  rlim_t needed = kFilesOfDaemon + other_tasks + (kFilesPerProcess * (workers + servers));
  if (has_standbys) needed += (kFilesPerProcess * workers) + (kFilesPerStandbyServer * servers);
  needed = std::max(needed, kFewestFiles);

  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_max >= needed) return;
  std::string what = fmt::format("{} worker{}", workers, workers == 1 ? "" : "s");
  if (servers > 0) what += fmt::format(" and {} server{}", servers, servers == 1 ? "" : "s");
  if (has_standbys) what += " with standbys";
  throw UsageError(fmt::format(
      "ddpd needs {0} open files for {1}, but its hard limit is {2}. Start fewer workers, or raise "
      "the limit with `ulimit -n {0}`; that may take root, or LimitNOFILE={0} under systemd",
      needed, what, files.rlim_max));
}

}  // namespace ddpd
