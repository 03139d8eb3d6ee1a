#include <fmt/ranges.h>

#include <ranges>

#include "common/table.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "common/warn.hpp"
#include "config/auto_hook.hpp"
#include "config/daemon_reader.hpp"
#include "daemon/cli/commands.hpp"
#include "daemon/resolve/secret.hpp"
#include "daemon/service/jobs_folder.hpp"
#include "protocol/hook_catalog.hpp"

namespace ddpd::cli {
namespace {

int print_rows(std::vector<Row> rows) {
  for (Row& row : rows) row[1] = printable(row[1]);
  return print(render_table(rows, 2));
}

std::string describe_logs(const LogRotation& logs) {
  return fmt::format("max_size={} max_files={}", logs.max_bytes, logs.max_files);
}

int check_daemon(const config::NodePtr& document) {
  const DaemonSpec daemon = config::read_daemon(document);
  std::ranges::for_each(config::warnings_about_daemon(document), print_warning);
  const JobsFolder folder = JobsFolder::read(daemon, print_warning);
  if (!folder.problems.empty()) throw UsageError(fmt::to_string(fmt::join(folder.problems, "\n")));
  const SlotsSpec& slots = daemon.slots;
  return print_rows({
      {"jobs_dir:",
       fmt::format("{} (valid job files: {})", daemon.jobs_dir.string(), folder.valid.size())},
      {"state_dir:", daemon.state_dir},
      {"runs_dir:", daemon.runs_dir},
      {"socket:", daemon.socket.empty() ? "where the clients look" : daemon.socket},
      {"metrics:", fmt::format("http://{}/metrics expire_after={}", daemon.listen.text(),
                               format_duration(daemon.expire_after))},
      {"slots:", fmt::format("workers={} gpus=[{}]",
                             slots.workers == SlotsSpec::kUnlimited ? "unlimited"
                                                                    : std::to_string(slots.workers),
                             fmt::join(slots.gpus, ", "))},
      {"logs:", describe_logs(daemon.logs)},
      {"retention:", fmt::format("max_runs={} max_age={}", daemon.retention.max_runs,
                                 format_duration(daemon.retention.max_age))},
  });
}

std::string describe_ranks(const JobSpec& job, const NodePlacement& placement) {
  const int workers = job.workers_per_node;
  if (placement.has_task_per_worker)
    return fmt::format("{} for this task, one of {} on this node", placement.rank, placement.tasks);
  if (placement.nodes > 1)
    return fmt::format("{} on this node, after those of the nodes before it", workers);
  return fmt::format("0{} on this node (world size {})",
                     workers > 1 ? fmt::format("-{}", workers - 1) : "", workers);
}

std::string describe_nodes(const JobSpec& job, const NodePlacement& placement) {
  if (placement.nodes == 1) return "1";
  return fmt::format(
      "{}, of which this is {}; they meet at {} as {}; timeout={} lost_after={}{}",
      describe_node_range(placement.min_nodes, placement.nodes),
      placement.node ? fmt::format("node {}", *placement.node) : "whichever the rendezvous says",
      Address{placement.host, placement.ports.front()}.text(), in_quotes(placement.id),
      format_duration(job.rendezvous.timeout), format_duration(job.rendezvous.lost_after),
      placement.is_elastic() ? " last_call=" + format_duration(job.rendezvous.last_call) : "");
}

std::string describe_secret(const RendezvousSpec& rendezvous) {
  const bool is_there = !load_secret(rendezvous, /*may_create=*/false).empty();
  return fmt::format("{}{}; {}", secret_file_of(rendezvous).string(), is_there ? "" : " (none yet)",
                     rendezvous.secret_file.empty() ? "used if all nodes have the same"
                                                    : "all nodes must have the same");
}

std::string describe_master(const JobSpec& job, const NodePlacement& placement) {
  if (placement.nodes > 1) return "node 0, on a free port for each attempt";
  const Address master = master_of_one_node(job.rendezvous);
  return master.port != 0 ? master.text() : master.host + ", on a free port for each attempt";
}

std::string describe_metrics(const MetricsSpec& metrics) {
  std::string text = fmt::format("http://{}/metrics", metrics.listen.text());
  if (metrics.per_bucket) text += " per_bucket=true";
  if (!metrics.device_timing) text += " device_timing=off";
  if (!metrics.discovery_dir.empty()) text += " discovery_dir=" + metrics.discovery_dir.string();
  if (metrics.linger > Duration()) text += " linger=" + format_duration(metrics.linger);
  return metrics.push.empty() ? text : text + ", and pushed at the end";
}

std::string describe_limits(std::optional<Duration> warn_after,
                            std::optional<Duration> fail_after) {
  return fmt::format("warn_after={} fail_after={}", format_duration_or_never(warn_after),
                     format_duration_or_never(fail_after));
}

std::string describe_stall(const StallSpec& stall) {
  return fmt::format("{} include_script={}{}", describe_limits(stall.warn_after, stall.fail_after),
                     stall.include_script, stall.fail_on_mismatch ? "" : " fail_on_mismatch=false");
}

std::string describe_auto(const config::AutoHook& options) {
  std::vector<std::string> names;
  std::ranges::transform(options.candidates(), std::back_inserter(names), config::brief_yaml);
  std::string limit = "at any compression error";
  if (options.max_error) limit = fmt::format("up to a compression error of {}", *options.max_error);
  return fmt::format("chooses among {}; {}. Ranks that all share memory keep allreduce",
                     fmt::join(names, ", "),
                     options.allow.empty() ? "lossless" : "lossy, " + limit);
}

int check_job(JobSpec job) {
  const NodePlacement placement = check_on_this_host(job);
  if (!placement.fatal_error.empty()) throw UsageError(placement.fatal_error);
  const StallSpec::NoProgress& no_progress = job.stall.no_progress;
  std::vector<Row> rows{
      {"name:", job.name},
      {"command:", config::join_words(job.command)},
      {"program:", job.program},
      {"workdir:", job.workdir},
      // Only the names are shown, since a value may be a secret.
      {"env:",
       job.env.empty() ? "(none)" : fmt::to_string(fmt::join(std::views::keys(job.env), ", "))},
      {"nodes:", describe_nodes(job, placement)},
      {"ranks:", describe_ranks(job, placement)},
      {"master:", describe_master(job, placement)},
      {"backend:", job.backend},
      {"hook:", job.hook_spec.describe()},
      {"script_hook:", job.hook_spec.script_hook},
      {"restart:", fmt::format("max={} backoff={} standby={}", job.restart.max,
                               format_duration(job.restart.backoff), job.restart.standby)},
      {"stop_grace:", format_duration(job.stop_grace)},
      {"stall:", describe_stall(job.stall)},
      {"no_progress:", describe_limits(no_progress.warn_after, no_progress.fail_after)},
      {"guard:",
       fmt::format("non_finite={} replicas={}", job.guard.non_finite, job.guard.replicas)},
      {"metrics:", describe_metrics(job.metrics)},
      {"runs_dir:", job.runs_dir},
  };
  if (placement.nodes > 1) rows.push_back({"secret:", describe_secret(job.rendezvous)});
  if (!job.keep.dir.empty())
    rows.push_back({"keep:", fmt::format("dir={} every={}", job.keep.dir.string(),
                                         format_duration_or_never(job.keep.every))});
  if (job.logs.max_bytes || job.logs.max_files)
    rows.push_back({"logs:", describe_logs(job.logs.rotation())});
  if (job.role != JobSpec().role) rows.push_back({"role:", job.role});
  if (job.numa_binding != "none") rows.push_back({"numa_binding:", job.numa_binding});
  if (config::is_auto(job.hook_spec)) {
    rows.push_back({"auto:", describe_auto(config::AutoHook::of(job.hook_spec))});
  } else if (const auto warning = catalog::entry_of(job.hook_spec.name).warning; !warning.empty()) {
    rows.push_back({"warning:", std::string(warning)});
  }
  return print_rows(std::move(rows));
}

}  // namespace

int check(const JobArguments& arguments) {
  const config::NodePtr document = arguments.document();
  return config::describes_daemon(*document) ? check_daemon(document)
                                             : check_job(arguments.job_in(document));
}

}  // namespace ddpd::cli
