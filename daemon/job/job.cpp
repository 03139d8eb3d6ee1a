#include "daemon/job/job.hpp"

#include <fmt/ranges.h>

#include "common/text.hpp"
#include "daemon/cluster/network.hpp"
#include "daemon/job/near_switcher.hpp"
#include "daemon/report/report.hpp"
#include "daemon/setting/this_host.hpp"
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
          .max_restarts = spec.restart.max,
          .backoff = spec.restart.backoff,
          .stop_grace = spec.stop_grace + setting.stop_delay(),
          .first_attempt = setting.earlier.attempts,
          .is_led = setting.site.nodes > 1};
}

}  // namespace

Job::Job(Services& services, JobSetting setting, Listener listener)
    : setting_(std::move(setting)),
      listener_(std::move(listener)),
      sinks_{setting_.shows_output ? &services.console : nullptr, disk_, setting_.rotation},
      writer_(setting_, sinks_, services.janitor),
      record_{spec().name, spec().plan.hook, spec().workers_per_node, setting_.site.nodes,
              setting_.earlier.attempts},
      metrics_(std::make_shared<JobMetrics>(JobFacts{.name = record_.name,
                                                     .hook = record_.hook,
                                                     .world_size = record_.world_size,
                                                     .slurm_job = setting_.site.slurm_job})),
      context_{services,
               setting_,
               members_,
               sinks_,
               *metrics_,
               writer_,
               [this](size_t process, const Exit& exit) { on_exit(process, exit); },
               [this](size_t process) {
                 if (process < supervised_) supervisor_.on_gone(process);
               },
               [this](size_t process, int signal) {
                 if (!metrics_->pulse(process).has_stepped) hold_signal(process, signal);
               }},
      supervisor_(policy_of(setting_), *this),
      errands_(services.loop),
      alarm_(services.loop, [this] { supervisor_.on_time(); }),
      save_(services.loop, [this] { writer_.save_metrics(metrics_source()); }),
      held_signals_due_(services.loop, [this] { pass_on_held_signals(); }),
      standby_due_(services.loop, [this] { start_standby_when_due(); }),
      trial_over_(services.loop,
                  [this] {
                    if (!switcher_->is_busy()) drop_servers_on_trial();
                  }),
      winding_up_(services.loop, [this] { wind_up(); }),
      disk_patience_(services.loop, [this] {
        if (disk_.stuck_for() >= kDiskPatience) end();
      }) {
  if (record_.nodes == 1) switcher_ = std::make_unique<NearSwitcher>(context_, switchers_world());
}

void Job::start(const Address& metrics_address) {
  metrics_address_ = metrics_address;
  if (!spec().metrics.discovery_dir.empty() && is_loopback(metrics_address.host))
    log().warn(
        "metrics.listen is loopback, so only this host can scrape the target in "
        "metrics.discovery_dir");
  warn_of_hook();
  if (record_.nodes > 1) {
    join_nodes();
  } else {
    settle_in();
    supervisor_.start();
  }
}

// Once its folder and its share of the ranks are known.
void Job::settle_in() {
  record_.world_size = share().world_size;
  metrics_->update([this](JobFacts& facts) { facts.world_size = record_.world_size; });
  writer_.job_started(record_, host_name());
  if (metrics_address_.port != 0) writer_.publish_target(metrics_address_, host_name());
  add_members(spec().plan);
  save_.every(kSaveEvery);
}

void Job::switch_hook(Plan plan, std::optional<Duration> timeout, Switcher::Done done) {
  record_.exit_code ? done({"the job has ended"})
                    : switcher_->request(std::move(plan), timeout, std::move(done));
}

std::string Job::describe() const {
  const int workers = spec().workers_per_node;
  return fmt::format(
      "job {}: {} worker{}{}, hook {}", in_quotes(record_.name), workers, workers == 1 ? "" : "s",
      record_.nodes > 1 ? fmt::format(" on this node of {}", record_.nodes) : "", record_.hook);
}

std::string_view Job::activity() const {
  if (supervisor_.is_running()) return "running";
  if (record_.exit_code || supervisor_.stop_signal() != 0) return "stopping";
  if (members_.empty() || (membership_ && !supervisor_.has_attempt())) return "waiting";
  return supervisor_.may_restart() ? "restarting" : "stopping";
}

std::function<JobSnapshot()> Job::scrape_source() const {
  return [source = metrics_source(), is_end_scraped = is_end_scraped_] {
    JobSnapshot snapshot = source();
    if (snapshot.facts.exit_code) *is_end_scraped = true;
    return snapshot;
  };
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
  writer_.attempt_started(attempt, metrics_->steps());
  launched_at_ = now();
  plan_before_switch_.reset();
  failed_on_trial_.reset();
  signal_patience_ms_ = 0;
  if (standby_ && membership_ &&
      (standby_->number() != attempt || standby_->meeting() != meetings_[0]))
    standby_.reset();
  attempt_ =
      standby_ ? std::move(standby_) : std::make_unique<Attempt>(context_, attempt, meetings_[0]);
  for (size_t i = 0; i < members_.size(); ++i) attempt_->start(i);
  out_of_memory_kills_ = out_of_memory_kills();
  watch_for_stalls();
  renew_standby();
  listener_.on_change();
}

void Job::stop(size_t process, int signal) {
  stall_watch_->rest();
  attempt_->send(process, {Order::Kind::kStop, signal, signal_patience_ms_});
}

void Job::kill(size_t process) { attempt_->send(process, {Order::Kind::kKill}); }

std::optional<Time> Job::announced_failure(size_t process) {
  return attempt_->announced_failure(process);
}

void Job::on_exit(size_t process, const Exit& exit) {
  // If the workers have agreed meanwhile, this makes the server one of the job's.
  if (process >= supervised_) {
    switcher_->object(
        fmt::format("{} ended with exit code {}", members_[process].name(), exit.status()));
    if (membership_) failed_on_trial_ = {process, exit};  // the other nodes may agree yet
  }
  if (process < supervised_) supervisor_.on_exit(process, exit);
}

void Job::watch_for_stalls() {
  StallWatch::Listener listener{.on_fail = [this](size_t process) {
    fatal_stall_ = stall();
    if (process < supervised_) supervisor_.condemn(process);
  }};
  if (membership_)
    listener.tell_leader = [this](Json message) { membership_->tell(std::move(message)); };
  stall_watch_ = std::make_unique<StallWatch>(context_, attempt_->number(), std::move(listener));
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
  standby_ = std::make_unique<Attempt>(context_, record_.attempts, meetings_[1]);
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

RootCause Job::root_cause_of(const Failure& failure) const {
  const bool killed = failure.exit.status() == 128 + SIGKILL;
  RootCause cause{.member = members_[failure.process],
                  .node = share().node,
                  .host = host_name(),
                  .attempt = attempt_->number(),
                  .exit_code = failure.exit.status(),
                  .signal = failure.exit.signal,
                  .hung = failure.hung,
                  .out_of_memory = killed && out_of_memory_kills() > out_of_memory_kills_,
                  .last_lines = attempt_->last_lines(failure.process)};
  if (failure.stalled) {
    cause.kind = RootCause::Kind::kStall;
    cause.detail = fatal_stall_;
  }
  for (const size_t worker : failure.left_early) cause.left_early.push_back(members_[worker].index);
  return cause;
}

void Job::attempt_failed(const Failure& cause, std::optional<Duration> restart_in) {
  const bool undoes_switch = restart_in && blames_switch(cause);
  note_failure(root_cause_of(cause), restart_in);
  if (undoes_switch && plan_before_switch_) restore_hook(*plan_before_switch_);
}

void Job::note_failure(const RootCause& cause, std::optional<Duration> restart_in) {
  record_.root_cause = cause;
  writer_.attempt_failed(cause);
  if (!restart_in) return;
  switcher_->leave_attempt("");
  clear_attempt();
  log().error("{}", ddpd::describe(cause));
  log().info("restart {} of {} in {}", record_.attempts, spec().restart.max, exact(*restart_in));
  if (const auto state = catalog::entry_of(record_.hook).lost_at_restart; !state.empty())
    log().warn("hook {} starts afresh: the restart loses its {}", record_.hook, state);
}

void Job::clear_attempt() {
  stall_watch_.reset();
  drop_servers_on_trial();
  attempt_.reset();
  for (size_t process = 0; process < members_.size(); ++process) metrics_->retire(process);
}

void Job::finished(const Supervisor::Outcome& outcome) {
  finish(outcome.exit_code, outcome.cause ? 0 : outcome.stop_signal, outcome.cause.has_value());
}

}  // namespace ddpd
