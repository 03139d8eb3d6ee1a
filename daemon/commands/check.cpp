#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "common/table.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/daemon_reader.hpp"
#include "daemon/cluster/site.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/service/jobs_folder.hpp"
#include "hooks/catalog/catalog.hpp"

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

std::string describe_ranks(const JobSpec& job, const Site& site) {
  const int workers = job.workers_per_node;
  if (site.has_task_per_worker)
    return fmt::format("{} for this task, one of {} on this node", site.rank, site.tasks);
  if (site.nodes > 1)
    return fmt::format("{} on this node, after those of the nodes before it", workers);
  return fmt::format("0{} on this node (world size {})",
                     workers > 1 ? fmt::format("-{}", workers - 1) : "", workers);
}

std::string describe_nodes(const JobSpec& job, const Site& site) {
  if (site.nodes == 1) return "1";
  return fmt::format(
      "{}, of which this is {}; they meet at {} as {}; timeout={} lost_after={}", site.nodes,
      site.node ? fmt::format("node {}", *site.node) : "whichever the rendezvous says",
      Address{site.host, site.ports.front()}.text(), in_quotes(site.id),
      exact(job.rendezvous.timeout), exact(job.rendezvous.lost_after));
}

std::string describe_master(const JobSpec& job, const Site& site) {
  if (site.nodes > 1) return "node 0, on a free port for each attempt";
  const Address master = master_of_one_node(job.rendezvous);
  return master.port != 0 ? master.text() : master.host + ", on a free port for each attempt";
}

std::string describe_metrics(const MetricsSpec& metrics) {
  std::string text = fmt::format("http://{}/metrics", metrics.listen.text());
  if (metrics.per_bucket) text += " per_bucket=true";
  if (!metrics.discovery_dir.empty()) text += " discovery_dir=" + metrics.discovery_dir.string();
  if (metrics.linger > Duration()) text += " linger=" + exact(metrics.linger);
  return metrics.push.empty() ? text : text + ", and pushed at the end";
}

int check_job(JobSpec job) {
  const Site site = site_of(job, current_environment());
  std::vector<Row> rows{
      {"name:", job.name},
      {"command:", config::join_words(job.command)},
      {"program:", job.program},
      {"workdir:", job.workdir},
      // Names alone, since a value may be a secret.
      {"env:",
       job.env.empty() ? "(none)" : fmt::to_string(fmt::join(std::views::keys(job.env), ", "))},
      {"nodes:", describe_nodes(job, site)},
      {"ranks:", describe_ranks(job, site)},
      {"master:", describe_master(job, site)},
      {"backend:", job.backend},
      {"hook:", job.plan.describe()},
      {"script_hook:", job.plan.script_hook},
      {"restart:", fmt::format("max={} backoff={} standby={}", job.restart.max,
                               exact(job.restart.backoff), job.restart.standby)},
      {"stop_grace:", exact(job.stop_grace)},
      {"stall:", fmt::format("warn_after={} fail_after={} include_script={}",
                             exact_or_never(job.stall.warn_after),
                             exact_or_never(job.stall.fail_after), job.stall.include_script)},
      {"metrics:", describe_metrics(job.metrics)},
      {"runs_dir:", job.runs_dir},
  };
  if (job.role != JobSpec().role) rows.push_back({"role:", job.role});
  if (job.numa_binding != "none") rows.push_back({"numa_binding:", job.numa_binding});
  if (const auto warning = catalog::entry_of(job.plan.hook).warning; !warning.empty()) {
    rows.push_back({"warning:", std::string(warning)});
  }
  return print_facts(std::move(rows));
}

}  // namespace

int check(const JobArguments& arguments) {
  const config::NodePtr document = arguments.document();
  return config::describes_daemon(*document)
             ? check_daemon(config::read_daemon(document))
             : check_job(config::read_job(document, arguments.defaults()));
}

}  // namespace ddpd::commands
