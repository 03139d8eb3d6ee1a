#include "daemon/job/attach_monitor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "common/process_tree.hpp"
#include "config/python_command.hpp"

namespace ddpd {
namespace {

// The first interval is shorter than an import of torch. Later ones grow, so that an idle job costs
// nothing.
constexpr Duration kMinCheckInterval = std::chrono::milliseconds(250);
constexpr Duration kMaxCheckInterval = std::chrono::seconds(60);

std::vector<std::string> entries_of(pid_t pid, std::string_view file, char separator) {
  std::ifstream stream(fmt::format("/proc/{}/{}", pid, file));
  std::vector<std::string> entries;
  for (std::string entry; std::getline(stream, entry, separator);) entries.push_back(entry);
  return entries;
}

// Says why a process that has loaded torch cannot have loaded ddpd; otherwise empty.
std::string why_unattached(pid_t pid, const std::string& startup) {
  const std::vector<std::string> environment = entries_of(pid, "environ", '\0');
  const auto value_of = [&environment](std::string_view start) -> std::optional<std::string> {
    const auto found = std::ranges::find_if(
        environment, [start](const std::string& entry) { return entry.starts_with(start); });
    return found == environment.end() ? std::nullopt : std::optional(found->substr(start.size()));
  };
  if (!value_of("RANK=")) return "";  // it is no rank, or has overwritten this with its title

  std::string cause;
  const std::vector<std::string> command = entries_of(pid, "cmdline", '\0');
  const std::string options = config::PythonCommand::of(command).switches;
  if (const size_t at = options.find_first_of("IE"); at != std::string::npos) {
    cause = fmt::format("its Python runs with -{}, which ignores PYTHONPATH. Leave that out",
                        options[at]);
  } else if (value_of("PYTHONPATH=").value_or("").find(startup) == std::string::npos) {
    cause =
        "its command has replaced the PYTHONPATH that ddpd gave it. Add to that instead, as in "
        "PYTHONPATH=src:$PYTHONPATH, or set it in the job's env";
  }
  const auto is_torch = [](const std::string& line) {
    return line.ends_with("/libtorch_python.so");
  };
  return !cause.empty() && std::ranges::any_of(entries_of(pid, "maps", '\n'), is_torch) ? cause
                                                                                        : "";
}

}  // namespace

void AttachMonitor::watch(const Attempt* attempt) {
  attempt_ = attempt;
  started_at_ = Clock::now();
  check_later();
}

void AttachMonitor::check_later() {
  timer_.once(std::clamp<Duration>((Clock::now() - started_at_) / 20, kMinCheckInterval,
                                   kMaxCheckInterval));
}

void AttachMonitor::check() {
  std::map<std::string, pid_t> unattached;
  for (int i = 0; attempt_ != nullptr && i < context_.job.spec.workers_per_node; ++i) {
    const WorkerFlags flags = context_.metrics.flags(i);
    if ((flags.milestones & (region::kModelWrapped | region::kBecameRank)) == 0 &&
        !flags.has_stepped)
      unattached[attempt_->id_of(i).name()] = attempt_->pid_of(i);
  }
  if (unattached.empty() || has_warned_) return;
  const auto warning = std::make_shared<std::string>();
  // Reading another process's maps can block.
  background_.run(
      [unattached, warning, startup = context_.daemon.paths.startup().string(),
       hook = attempt_->plan().hook.name] {
        const ProcessTree tree;
        for (const auto& [name, worker] : unattached) {
          if (worker == 0) continue;
          std::vector<pid_t> processes = tree.descendants_of(worker);
          processes.push_back(worker);
          for (const pid_t pid : processes) {
            const std::string cause = why_unattached(pid, startup);
            if (cause.empty()) continue;
            *warning = fmt::format("{} runs torch without hook {}, and is not monitored: {}", name,
                                   hook, cause);
            return;
          }
        }
      },
      [this, warning](const std::string& /*error*/) {
        if (warning->empty() || has_warned_) return check_later();
        has_warned_ = true;
        context_.job.log->warn("{}", *warning);
        context_.metrics.update([](JobInfo& info) { info.has_unattached_worker = true; });
      });
}

}  // namespace ddpd
