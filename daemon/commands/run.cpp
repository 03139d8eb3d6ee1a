#include <spdlog/spdlog.h>

#include <csignal>
#include <list>

#include "common/text.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/job/job.hpp"
#include "daemon/job/this_host.hpp"
#include "daemon/loop/heartbeat.hpp"
#include "daemon/report/report.hpp"
#include "metrics/export/http_endpoint.hpp"
#include "metrics/export/job_directory.hpp"

namespace ddpd::commands {
namespace {

// A wrapper may pass on a Ctrl-C that the terminal has sent to us as well.
constexpr std::chrono::milliseconds kSamePress{500};

bool is_ignored(int signal) {
  struct sigaction current{};
  ::sigaction(signal, nullptr, &current);
  return current.sa_handler == SIG_IGN;
}

// What signals mean to a job in the foreground.
class JobSignals {
 public:
  JobSignals(EventLoop& loop, Job& job, Duration grace) : job_(job), grace_(grace) {
    for (const int signal : {SIGINT, SIGTERM, SIGQUIT, SIGHUP}) {
      if (signal == SIGHUP && is_ignored(signal)) continue;  // under nohup
      handlers_.emplace_back(loop, signal, [this, signal] { stop(signal); });
    }
    for (const int signal : {SIGUSR1, SIGUSR2}) {
      handlers_.emplace_back(loop, signal, [&job, signal] { job.notify(signal); });
    }
  }

 private:
  void stop(int signal) {
    if (!first_) {
      first_ = Clock::now();
      spdlog::info("got {}; stopping the workers within {}{}", signal_name(signal), exact(grace_),
                   signal == SIGINT ? " (Ctrl-C again kills them)" : "");
      job_.request_stop(signal);
    } else if (signal == SIGINT && Clock::now() > *first_ + kSamePress) {
      spdlog::info("got a second SIGINT; killing the workers");
      job_.request_kill();
    }
  }

  Job& job_;
  Duration grace_;
  std::optional<Time> first_;
  std::list<SignalHandler> handlers_;
};

void print_end(Console& console, const RunRecord& run, const RunFolder& folder) {
  if (const std::string table = latency_table(run); !table.empty())
    console.announce(STDOUT_FILENO, table);
  const bool failed = run.exit_code != 0 && run.stop_signal == 0;
  if (failed && run.root_cause) spdlog::error("{}", describe(*run.root_cause));
  spdlog::info("{}; logs and metrics are in {}", describe_end(run),
               printable(folder.root().string()));
}

}  // namespace

int run(const JobSpec& job) {
  require_single_task(current_environment());
  Services services;
  const Heartbeat heartbeat(services.loop);
  const auto jobs = std::make_shared<JobDirectory>();
  const HttpEndpoint endpoint(job.metrics.listen,
                              {[jobs] { return jobs->scrape(); }, heartbeat.probe()});
  if (!endpoint.refusal().empty()) {
    spdlog::warn("cannot listen on {}: {}; using port {} instead", job.metrics.listen.text(),
                 endpoint.refusal(), endpoint.address().port);
  }

  int exit_code = 0;
  const RunFolder folder = RunFolder::create(job);
  Job running(services, job, folder, [&](const RunRecord& record) {
    print_end(services.console, record, folder);
    exit_code = record.exit_code.value_or(1);
    services.loop.stop();
  });
  jobs->put(job.name, running.metrics_source());
  const JobSignals signals(services.loop, running, job.stop_grace);

  const Address address = reachable(endpoint.address());
  spdlog::info("starting job {}: {} worker{}, hook {}; metrics at http://{}/metrics",
               in_quotes(job.name), job.workers_per_node, job.workers_per_node == 1 ? "" : "s",
               job.plan.hook, address.text());
  running.start(address);
  services.loop.run();
  return exit_code;
}

}  // namespace ddpd::commands
