#include "daemon/job/job.hpp"

#include <fmt/ranges.h>

#include "common/text.hpp"
#include "daemon/job/this_host.hpp"
#include "daemon/report/findings.hpp"
#include "daemon/report/report.hpp"
#include "hooks/catalog/catalog.hpp"

namespace ddpd {
namespace {

using keeper::Order;

constexpr std::chrono::seconds kSaveEvery{10};
constexpr std::chrono::seconds kDiskPatience{10};
constexpr std::chrono::seconds kStandbyAtLatest{10};

Supervisor::Policy policy_of(const JobSetting& setting) {
  const JobSpec& spec = setting.spec;
  return {.workers = static_cast<size_t>(spec.workers_per_node),
          .servers = static_cast<size_t>(spec.plan.servers()),
          .max_restarts = spec.restart.max,
          .backoff = spec.restart.backoff,
          .stop_grace = spec.stop_grace,
          .first_attempt = setting.earlier.attempts};
}

}  // namespace

Job::Job(Services& services, JobSetting setting, Listener listener)
    : setting_(std::move(setting)),
      listener_(std::move(listener)),
      sinks_{setting_.shows_output ? &services.console : nullptr, disk_, setting_.rotation},
      writer_(setting_, sinks_, services.janitor),
      record_{spec().name, spec().plan.hook, spec().workers_per_node},
      members_(members_of(spec())),
      supervised_(members_.size()),
      metrics_(
          std::make_shared<JobMetrics>(JobFacts{record_.name, record_.hook, record_.world_size})),
      context_{services,
               setting_,
               members_,
               sinks_,
               *metrics_,
               writer_,
               [this](size_t process, const Exit& exit) { on_exit(process, exit); },
               [this](size_t process) {
                 if (process < supervised_) supervisor_.on_gone(process);
               }},
      supervisor_(policy_of(setting_), *this),
      switch_(context_,
              {.chair = [this] { return supervisor_.is_running() ? attempt_->chair() : nullptr; },
               .obstacle = [this](const Plan& plan) { return obstacle_to(plan); },
               .has_servers = [this](const Plan& plan) { return has_servers(plan); },
               .on_agreed = [this](const Plan& plan) { take_hook(plan); },
               .on_finished = [this] { trial_over_.once({}); }}),
      errands_(services.loop),
      alarm_(services.loop, [this] { supervisor_.on_time(); }),
      save_(services.loop, [this] { writer_.save_metrics(metrics_source()); }),
      standby_due_(services.loop, [this] { start_standby_when_due(); }),
      trial_over_(services.loop,
                  [this] {
                    if (!switch_.is_busy()) drop_servers_on_trial();
                  }),
      disk_patience_(services.loop, [this] {
        if (disk_.stuck_for() >= kDiskPatience) end();
      }) {
  for (const Member& member : members_) metrics_->add(member.label());
}

void Job::start(const Address& metrics_address) {
  writer_.job_started(record_, host_name());
  writer_.publish_target(metrics_address);
  warn_of_hook();
  supervisor_.start();
  save_.every(kSaveEvery);
}

void Job::notify(int signal) {
  for (int rank = 0; attempt_ && rank < spec().workers_per_node; ++rank)
    attempt_->send(rank, {Order::Kind::kNotify, signal});
}

void Job::switch_hook(Plan plan, std::optional<Duration> timeout, HookSwitch::Done done) {
  plan.script_hook = spec().plan.script_hook;
  record_.exit_code ? done({"the job has ended"})
                    : switch_.request(std::move(plan), timeout, std::move(done));
}

std::string Job::describe() const {
  return fmt::format("job {}: {} worker{}, hook {}", in_quotes(record_.name), record_.world_size,
                     record_.world_size == 1 ? "" : "s", record_.hook);
}

std::string_view Job::activity() const {
  if (supervisor_.is_running()) return "running";
  return supervisor_.may_restart() ? "restarting" : "stopping";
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
  launched_at_ = now();
  plan_before_switch_.reset();
  attempt_ = standby_ ? std::move(standby_) : std::make_unique<Attempt>(context_, attempt);
  for (size_t i = 0; i < members_.size(); ++i) attempt_->start(i);
  out_of_memory_kills_ = out_of_memory_kills();
  renew_standby();
  listener_.on_change();
}

void Job::stop(size_t process, int signal) {
  attempt_->send(process, {Order::Kind::kStop, signal});
}

void Job::kill(size_t process) { attempt_->send(process, {Order::Kind::kKill}); }

std::optional<Time> Job::announced_failure(size_t process) {
  return attempt_->announced_failure(process);
}

void Job::on_exit(size_t process, const Exit& exit) {
  // If the workers have agreed meanwhile, this makes the server one of the job's.
  if (process >= supervised_)
    switch_.leave_attempt(
        fmt::format("{} ended with exit code {}", members_[process].name(), exit.status()), true);
  if (process < supervised_) supervisor_.on_exit(process, exit);
}

void Job::renew_standby() {
  standby_.reset();
  if (spec().restart.standby && record_.attempts <= spec().restart.max)
    standby_due_.every(std::chrono::milliseconds(100));
}

// Not while the workers start, which it would slow down. And only once they have shown that this
// command runs ddpd's start-up module, without which a standby would run the script at once.
void Job::start_standby_when_due() {
  if (!supervisor_.is_running() || members_.size() > supervised_) return;
  for (int rank = 0; rank < spec().workers_per_node; ++rank) {
    const Pulse pulse = metrics_->pulse(rank);
    if ((pulse.milestones & region::kTorchImported) == 0) return;
    if (!pulse.has_stepped && now() < launched_at_ + kStandbyAtLatest) return;
  }
  standby_due_.cancel();
  standby_ = std::make_unique<Attempt>(context_, record_.attempts);
  standby_->stand_by();
}

void Job::notice(Supervisor::Notice notice, const std::vector<size_t>& processes) {
  using Notice = Supervisor::Notice;
  std::vector<std::string> names;
  names.reserve(processes.size());
  for (const size_t process : processes) names.push_back(members_[process].name());
  const std::string who = fmt::to_string(fmt::join(names, ", "));
  switch (notice) {
    case Notice::kFailed:
      log().info("{} failed; stopping the others", who);
      break;
    case Notice::kWaitedFor:
      log().warn(
          "another rank exited with code 0 a minute ago; still running, perhaps waiting for it: {}",
          who);
      break;
    case Notice::kIgnoredStop:
      log().warn("still running after stop_grace ({}), and being killed: {}",
                 exact(spec().stop_grace), who);
      break;
    case Notice::kSurvivedKill:
      log().error("stuck in the kernel even after SIGKILL, and given up: {}", who);
      break;
  }
}

void Job::attempt_failed(const Failure& cause, std::optional<Duration> restart_in) {
  const bool killed = cause.exit.status() == 128 + SIGKILL;
  const RootCause& root = record_.root_cause.emplace(
      RootCause{.member = members_[cause.process],
                .host = host_name(),
                .attempt = attempt_->number(),
                .exit_code = cause.exit.status(),
                .signal = cause.exit.signal,
                .hung = cause.hung,
                .out_of_memory = killed && out_of_memory_kills() > out_of_memory_kills_,
                .left_early = {cause.left_early.begin(), cause.left_early.end()},
                .last_lines = attempt_->last_lines(cause.process)});
  writer_.attempt_failed(root);
  if (!restart_in) return;
  switch_.leave_attempt();
  drop_servers_on_trial();
  attempt_.reset();
  log().error("{}", ddpd::describe(root));
  undo_switch_if_at_fault(cause);
  log().info("restart {} of {} in {}", record_.attempts, spec().restart.max, exact(*restart_in));
  if (const auto state = catalog::entry_of(record_.hook).lost_at_restart; !state.empty())
    log().warn("hook {} starts afresh: the restart loses its {}", record_.hook, state);
}

void Job::finished(const Supervisor::Outcome& outcome) {
  switch_.leave_attempt("the job has ended");
  drop_servers_on_trial();
  save_.cancel();
  standby_due_.cancel();
  standby_.reset();
  attempt_.reset();
  record_.exit_code = outcome.exit_code;
  record_.stop_signal = outcome.cause ? 0 : outcome.stop_signal;
  record_.seconds = seconds();
  metrics_->update([&outcome](JobFacts& facts) { facts.exit_code = outcome.exit_code; });
  const JobSnapshot last = metrics_source()();
  record_.workers = last.workers;
  writer_.save_metrics(metrics_source());
  writer_.job_ended(record_);

  for (const std::string& finding : findings(last)) log().warn("{}", finding);
  if (sinks_.console != nullptr) {
    if (const std::string table = latency_table(record_); !table.empty())
      sinks_.console->announce(STDOUT_FILENO, table);
  }
  if (outcome.cause && record_.root_cause) log().error("{}", ddpd::describe(*record_.root_cause));
  log().info("{}; logs and metrics are in {}", describe_end(record_),
             printable(folder().root().string()));

  disk_patience_.every(std::chrono::seconds(1));
  errands_.run_on(
      disk_, 0, [] {},
      [this](const std::string& /*error*/) {
        if (disk_patience_.is_set()) end();
      });
}

void Job::end() {
  disk_patience_.cancel();
  for (const Callback& waiter : std::exchange(waiters_, {})) waiter();
  const Callback on_end = listener_.on_end;
  on_end();
}

}  // namespace ddpd
