// The commands that only print.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <ranges>

#include "common/files.hpp"
#include "common/table.hpp"
#include "common/text.hpp"
#include "config/hook_reader.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/launch/worker_launch.hpp"
#include "daemon/report/report.hpp"

namespace ddpd::commands {
namespace {

int print(const std::string& text) {
  write_all(STDOUT_FILENO, text);
  return 0;
}

std::string hook_text(const Plan& plan) {
  std::string text = plan.hook;
  for (const auto& [option, value] : plan.options) text += fmt::format(" {}={}", option, value);
  return text;
}

}  // namespace

int check(const JobSpec& job) {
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
      {"hook:", hook_text(job.plan)},
      {"script_hook:", job.plan.script_hook},
      {"restart:", fmt::format("max={} backoff={}", job.restart.max, exact(job.restart.backoff))},
      {"stop_grace:", exact(job.stop_grace)},
      {"metrics:", fmt::format("http://{}/metrics", job.metrics.listen.text())},
      {"runs_dir:", job.runs_dir},
  };
  if (const auto warning = catalog::entry_of(job.plan.hook).warning; !warning.empty()) {
    rows.push_back({"warning:", std::string(warning)});
  }
  for (Row& row : rows) row[1] = printable(row[1]);
  return print(render_table(rows, 2));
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
