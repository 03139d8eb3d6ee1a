#include "daemon/job/job.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>

#include "common/text.hpp"
#include "daemon/job/this_host.hpp"
#include "daemon/report/findings.hpp"
#include "daemon/report/report.hpp"
#include "hooks/catalog/catalog.hpp"

namespace ddpd {
namespace {

using keeper::Order;
using Notice = Supervisor::Notice;

constexpr std::chrono::seconds kSaveEvery{10};
constexpr int kCannotStart = 126;

std::vector<std::string> labels_of(const std::vector<Member>& members) {
  std::vector<std::string> labels(members.size());
  std::ranges::transform(members, labels.begin(), &Member::label);
  return labels;
}

Supervisor::Policy policy_of(const JobSpec& spec) {
  return {.workers = static_cast<size_t>(spec.workers_per_node),
          .servers = static_cast<size_t>(spec.plan.servers()),
          .max_restarts = spec.restart.max,
          .backoff = spec.restart.backoff,
          .stop_grace = spec.stop_grace};
}

}  // namespace

Job::Job(Services& services, JobSpec spec, RunFolder folder, OnEnd on_end)
    : services_(services),
      spec_(std::move(spec)),
      folder_(std::move(folder)),
      on_end_(std::move(on_end)),
      sinks_{services.console, services.disk},
      writer_(folder_, sinks_, services.janitor),
      record_{spec_.name, spec_.plan.hook, spec_.workers_per_node},
      members_(members_of(spec_)),
      metrics_(std::make_shared<JobMetrics>(
          JobFacts{record_.name, record_.hook, record_.world_size}, labels_of(members_))),
      facts_{current_environment(),
             {services.layout.startup(), services.layout.python()},
             services.layout.server(),
             folder_.id()},
      supervisor_(policy_of(spec_), *this),
      alarm_(services.loop, [this] { supervisor_.on_time(); }),
      save_(services.loop, [this] { writer_.save_metrics(metrics_source()); }) {}

void Job::start(const Address& metrics_address) {
  writer_.job_started(record_, host_name());
  writer_.publish_target(metrics_address);
  if (const auto warning = catalog::entry_of(spec_.plan.hook).warning; !warning.empty())
    spdlog::warn("{}", warning);
  supervisor_.start();
  save_.every(kSaveEvery);
}

void Job::notify(int signal) {
  for (size_t i = 0; i < processes_.size(); ++i) {
    if (processes_[i].kept && !members_[i].is_server)
      processes_[i].kept->send({Order::Kind::kNotify, signal});
  }
}

std::function<JobSnapshot()> Job::metrics_source() const {
  return [metrics = metrics_, console = sinks_.console_dropped, disk = sinks_.disk_dropped] {
    JobSnapshot snapshot = metrics->snapshot();
    snapshot.facts.console_lines_dropped = *console;
    snapshot.facts.disk_lines_dropped = *disk;
    return snapshot;
  };
}

void Job::wake_at(Time time) {
  if (time == Time::max()) {
    alarm_.cancel();
  } else {
    alarm_.once(time - now());
  }
}

void Job::launch(int attempt) {
  record_.attempts = attempt + 1;
  metrics_->update([attempt](JobFacts& facts) { facts.restarts = attempt; });
  writer_.attempt_started(attempt);
  facts_.attempt = attempt;
  facts_.log_folder = folder_.logs(attempt);
  facts_.master_port = 0;
  out_of_memory_kills_ = out_of_memory_kills();
  processes_.clear();
  processes_.resize(members_.size());
  for (size_t i = 0; i < processes_.size(); ++i) {
    try {
      launch_process(i);
    } catch (const std::system_error& error) {
      spdlog::error("cannot start {}: {}", members_[i].name(), printable(error.what()));
      processes_[i].failed_start = std::make_unique<Timer>(services_.loop, [this, i] {
        on_exit(i, W_EXITCODE(kCannotStart, 0), now());
        on_gone(i);
      });
      processes_[i].failed_start->once({});
    }
  }
}

void Job::launch_process(size_t process) {
  Process& entry = processes_[process];
  const std::string name = members_[process].name();
  entry.output =
      std::make_unique<WorkerOutput>(services_.loop, sinks_, "[" + name + "] ",
                                     facts_.log_folder / (members_[process].stem() + ".log"));
  if (facts_.master_port == 0) {
    ports_ = std::make_unique<std::array<ReservedPort, 2>>();
    facts_.master_port = ports_->front().number();
    facts_.server_port = ports_->back().number();
  }
  auto region = std::make_unique<RegionReader>();
  const auto [out, err] = entry.output->connect();
  KeptProcess::Listener listener{
      .on_start = [this,
                   process](pid_t pid) { writer_.process_started(members_[process].label(), pid); },
      .on_unhandled =
          [name](int signal) {
            spdlog::warn("{} has no handler for {}, which would kill it, so it was not passed on",
                         name, signal_name(signal));
          },
      .on_exit = [this, process](int status, Time at) { on_exit(process, status, at); },
      .on_gone = [this, process] { on_gone(process); }};
  entry.kept = std::make_unique<KeptProcess>(
      services_.loop, services_.children,
      launch_of(spec_, facts_, members_[process], region->address(keeper::kRegionFd)),
      members_[process].label(), KeptProcess::Descriptors{out.get(), err.get(), region->fd()},
      std::move(listener));
  metrics_->begin(process, std::move(region));
}

void Job::on_exit(size_t process, int wait_status, Time at) {
  Process& entry = processes_[process];
  entry.output->drain();
  entry.last_lines = entry.output->last_lines();
  const Exit exit{.code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
                  .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0,
                  .at = at,
                  .announced = announced_failure(process),
                  .lost_peer = tells_of_lost_peer(entry.last_lines)};
  metrics_->set_down(process);
  writer_.process_exited(members_[process].label(), exit.status());
  supervisor_.on_exit(process, exit);
}

void Job::on_gone(size_t process) {
  Process& entry = processes_[process];
  entry.output->finish();
  entry.last_lines = entry.output->last_lines();
  entry.output.reset();
  entry.kept.reset();
  metrics_->retire(process);
  supervisor_.on_gone(process);
}

void Job::stop(size_t process, int signal) {
  if (const auto& kept = processes_[process].kept) kept->send({Order::Kind::kStop, signal});
}

void Job::kill(size_t process) {
  if (const auto& kept = processes_[process].kept) kept->send({Order::Kind::kKill});
}

std::optional<Time> Job::announced_failure(size_t process) {
  const Time announced(Duration(static_cast<int64_t>(metrics_->failed_ns(process))));
  return announced > Time() ? std::optional(announced) : std::nullopt;
}

void Job::notice(Notice notice, const std::vector<size_t>& processes) {
  std::vector<std::string> names;
  names.reserve(processes.size());
  for (const size_t process : processes) names.push_back(members_[process].name());
  const std::string who = fmt::to_string(fmt::join(names, ", "));
  switch (notice) {
    case Notice::kFailed:
      spdlog::info("{} failed; stopping the others", who);
      break;
    case Notice::kWaitedFor:
      spdlog::warn(
          "another rank exited with code 0 a minute ago; still running, perhaps waiting for it: {}",
          who);
      break;
    case Notice::kIgnoredStop:
      spdlog::warn("still running after stop_grace ({}), and being killed: {}",
                   exact(spec_.stop_grace), who);
      break;
    case Notice::kSurvivedKill:
      spdlog::error("stuck in the kernel even after SIGKILL, and given up: {}", who);
      break;
  }
}

void Job::attempt_failed(const Failure& cause, std::optional<Duration> restart_in) {
  const bool killed = cause.exit.status() == 128 + SIGKILL;
  const RootCause& root = record_.root_cause.emplace(
      RootCause{.member = members_[cause.process],
                .host = host_name(),
                .attempt = facts_.attempt,
                .exit_code = cause.exit.status(),
                .signal = cause.exit.signal,
                .hung = cause.hung,
                .out_of_memory = killed && out_of_memory_kills() > out_of_memory_kills_,
                .left_early = {cause.left_early.begin(), cause.left_early.end()},
                .last_lines = processes_[cause.process].last_lines});
  writer_.attempt_failed(root);
  if (!restart_in) return;
  spdlog::error("{}", describe(root));
  spdlog::info("restart {} of {} in {}", facts_.attempt + 1, spec_.restart.max, exact(*restart_in));
  if (const auto state = catalog::entry_of(spec_.plan.hook).lost_at_restart; !state.empty()) {
    spdlog::warn("hook {} starts afresh: the restart loses its {}", spec_.plan.hook, state);
  }
}

void Job::finished(const Supervisor::Outcome& outcome) {
  save_.cancel();
  processes_.clear();
  ports_.reset();
  record_.exit_code = outcome.exit_code;
  record_.stop_signal = outcome.cause ? 0 : outcome.stop_signal;
  record_.seconds = writer_.elapsed();
  const JobSnapshot last = metrics_source()();
  record_.workers = last.workers;
  writer_.save_metrics(metrics_source());
  writer_.job_ended(record_);

  for (const std::string& finding : findings(last)) spdlog::warn("{}", finding);
  on_end_(record_);
}

}  // namespace ddpd
