// The commands that only print.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <ranges>

#include "common/files.hpp"
#include "common/table.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/daemon_reader.hpp"
#include "config/hook_reader.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/launch/worker_launch.hpp"
#include "daemon/report/report.hpp"
#include "daemon/service/jobs_folder.hpp"

namespace ddpd::commands {
namespace {

int print_facts(std::vector<Row> rows) {
  for (Row& row : rows) row[1] = printable(row[1]);
  return print(render_table(rows, 2));
}

int check_daemon(const DaemonSpec& daemon) {
  const JobsFolder folder = JobsFolder::read(daemon);
  if (!folder.problems.empty()) throw UsageError(fmt::to_string(fmt::join(folder.problems, "\n")));
  const SlotsSpec& slots = daemon.slots;
  return print_facts({
      {"jobs_dir:",
       fmt::format("{} (valid job files: {})", daemon.jobs_dir.string(), folder.valid.size())},
      {"state_dir:", daemon.state_dir},
      {"runs_dir:", daemon.runs_dir},
      {"socket:", daemon.socket.empty() ? "where the clients look" : daemon.socket},
      {"metrics:", fmt::format("http://{}/metrics expire_after={}", daemon.listen.text(),
                               exact(daemon.expire_after))},
      {"slots:", fmt::format("workers={} gpus=[{}]",
                             slots.workers == SlotsSpec::kUnlimited ? "unlimited"
                                                                    : std::to_string(slots.workers),
                             fmt::join(slots.gpus, ", "))},
      {"logs:",
       fmt::format("max_size={} max_files={}", daemon.logs.max_bytes, daemon.logs.max_files)},
      {"retention:", fmt::format("max_runs={} max_age={}", daemon.retention.max_runs,
                                 exact(daemon.retention.max_age))},
  });
}

int check_job(const JobSpec& job) {
  require_single_task(current_environment());
  const int workers = job.workers_per_node;
  std::vector<Row> rows{
      {"name:", job.name},
      {"command:", config::join_words(job.command)},
      {"program:", job.program},
      {"workdir:", job.workdir},
      // Names alone, since a value may be a secret.
      {"env:",
       job.env.empty() ? "(none)" : fmt::to_string(fmt::join(std::views::keys(job.env), ", "))},
      {"ranks:", fmt::format("0{} on this node (world size {})",
                             workers > 1 ? fmt::format("-{}", workers - 1) : "", workers)},
      {"master:", fmt::format("{}, on a free port for each attempt", kMasterAddress)},
      {"backend:", job.backend},
      {"hook:", job.plan.describe()},
      {"script_hook:", job.plan.script_hook},
      {"restart:", fmt::format("max={} backoff={} standby={}", job.restart.max,
                               exact(job.restart.backoff), job.restart.standby)},
      {"stop_grace:", exact(job.stop_grace)},
      {"metrics:", fmt::format("http://{}/metrics", job.metrics.listen.text())},
      {"runs_dir:", job.runs_dir},
  };
  if (const auto warning = catalog::entry_of(job.plan.hook).warning; !warning.empty()) {
    rows.push_back({"warning:", std::string(warning)});
  }
  return print_facts(std::move(rows));
}

}  // namespace

int print(const std::string& text) {
  write_all(STDOUT_FILENO, text);
  return 0;
}

int check(const FileArguments& arguments) {
  const config::NodePtr document = arguments.document();
  return config::describes_daemon(*document)
             ? check_daemon(config::read_daemon(document))
             : check_job(config::read_job(document, {arguments.file.stem()}));
}

int hooks() {
  std::string text;
  for (const catalog::Entry& hook : catalog::kHooks) {
    text +=
        fmt::format("{} ({})\n  {}\n", hook.name, hook.lossy ? "lossy" : "lossless", hook.summary);
    for (const catalog::Option& option : hook.options) {
      text +=
          fmt::format("    {}: {}{}. {}\n", option.name, config::range_of(option),
                      option.fallback.empty() ? "" : fmt::format(" (default {})", option.fallback),
                      option.help);
    }
  }
  return print(text);
}

int report(const std::filesystem::path& folder, bool as_json) {
  const RunRecord run = read_run(folder);
  return print(as_json ? json_report(run) : text_report(run));
}

}  // namespace ddpd::commands
