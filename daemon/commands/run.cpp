#include <spdlog/spdlog.h>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/job_writer.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/control/frontage.hpp"
#include "daemon/control/job_requests.hpp"
#include "daemon/control/socket.hpp"
#include "daemon/tasks/crew.hpp"
#include "daemon/tasks/deputy.hpp"

namespace ddpd::commands {
namespace {

// A daemon with one job.
class Foreground {
 public:
  Foreground(const JobArguments& arguments, JobSpec as_read, const JobSpec& placed,
             const Site& site)
      : as_read_(std::move(as_read)),
        crew_(placed, site),
        frontage_(services_, placed.metrics.listen,
                  {.stop =
                       [this](int signal) {
                         job_.request_stop(signal, /*got_it=*/true);
                         return as_read_.stop_grace;
                       },
                   .kill = [this] { job_.request_kill(); },
                   .notify = [this](int signal) { job_.notify(signal); },
                   .read =
                       [this, arguments] {
                         return [this, again = arguments.job(false)] { return apply(again); };
                       }},
                  placed.stop_signals),
        job_(services_, setting_of(placed, site),
             {.on_change = [this] { tell_systemd(); },
              .on_end = [this] { services_.loop.stop(); }}) {
    crew_.listen(
        services_.loop, [this](int signal) { job_.request_stop(signal, /*got_it=*/true); },
        [this](int rank) {
          spdlog::error("the ddpd of rank {}'s task has gone, so the job cannot restart", rank);
          job_.forbid_restarts();
        });
  }

  int run(const std::string& socket) {
    try {
      control_.emplace(
          services_, frontage_.metrics(),
          socket.empty() ? control::new_socket_path(false) : std::filesystem::absolute(socket),
          [this](const control::Request& request, const control::Reply& reply) {
            answer(request, reply);
          });
    } catch (const std::system_error& error) {
      if (!socket.empty()) throw UsageError("--socket: " + printable(error.what()));
      spdlog::warn("{}; the job runs, but `ddpd status` and its like cannot reach it",
                   printable(error.what()));
    }
    const Address address = frontage_.metrics_address();
    frontage_.metrics().put(as_read_.name, job_.scrape_source());
    frontage_.note_configuration({});
    spdlog::info("starting {}; metrics at http://{}/metrics", job_.describe(), address.text());
    job_.start(address);
    frontage_.systemd().ready();
    services_.loop.run();
    const int exit_code = job_.record().exit_code.value_or(1);
    crew_.dismiss(exit_code);
    return exit_code;
  }

 private:
  JobSetting setting_of(const JobSpec& spec, const Site& site) const {
    JobSetting setting = JobSetting::prepare(spec, site, current_environment());
    crew_.assign_tasks(setting);
    return setting;
  }

  void answer(const control::Request& request, const control::Reply& reply) {
    const std::string& command = request.command;
    const std::string& name = request.job;
    const bool is_ours = name.empty() || name == as_read_.name;
    if (command == "status") {
      Json jobs = Json::array();
      if (is_ours) jobs.push_back(control::live_status(job_, request.with_ranks));
      reply.send(
          {{"daemon", control::daemon_status("run", frontage_.metrics_address())}, {"jobs", jobs}});
    } else if (!is_ours) {
      throw UsageError("there is no job " + in_quotes(name));
    } else if (command == "stop") {
      control::stop(job_, request, reply);
    } else if (command == "switch-hook") {
      control::switch_hook(job_, request, reply);
    } else if (command == "reload") {
      frontage_.reload(reply);
    } else {
      control::unknown_command(request);
    }
  }

  // Compared with the file as it was, so that a reload does not undo a `ddpd switch-hook`.
  std::vector<std::string> apply(JobSpec again) {
    if (again.plan.encode() != as_read_.plan.encode()) {
      job_.switch_hook(again.plan, std::nullopt,
                       [this, plan = again.plan](const Switcher::Outcome& outcome) {
                         if (outcome.is_refused)
                           frontage_.note_configuration({"the file's hook is not in force"});
                         if (outcome.refusal.empty()) as_read_.plan = plan;
                       });
      again.plan = as_read_.plan;
    }
    if (config::to_yaml(again) == config::to_yaml(as_read_)) return {};
    return {"only `hook` can change while a job runs; the file's other changes are not in force"};
  }

  void tell_systemd() {
    frontage_.systemd().status(
        fmt::format("{}, attempt {}", job_.describe(), std::max(0, job_.record().attempts - 1)));
  }

  JobSpec as_read_;
  Services services_;
  tasks::Crew crew_;
  Frontage frontage_;
  Job job_;
  std::optional<control::Server> control_;
};

}  // namespace

int run(const JobArguments& arguments, const std::string& socket) {
  // Until there are handlers. Waiting for the node's other tasks can take a while.
  for (const int signal : {SIGUSR1, SIGUSR2}) std::signal(signal, SIG_IGN);
  const JobSpec as_read = arguments.job();
  JobSpec placed = as_read;
  const Site site = site_of(placed, current_environment());
  if (site.task > 0) return tasks::serve_first_task(placed, site);
  return Foreground(arguments, as_read, placed, site).run(socket);
}

}  // namespace ddpd::commands
