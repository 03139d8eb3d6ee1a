#include "daemon/supervise/supervisor.hpp"

#include <algorithm>
#include <csignal>

namespace ddpd {

void Supervisor::start(int attempt) {
  abandoned_for_ = Time::max();
  condemned_.reset();
  exits_.assign(policy_.workers + policy_.servers, std::nullopt);
  gone_.assign(exits_.size(), false);
  started_at_ = world_.now();
  enter(Phase::kRunning, std::nullopt);
  world_.launch(attempt_ = attempt);
}

void Supervisor::on_exit(size_t process, const Exit& exit) {
  exits_.at(process) = exit;
  if (phase_ != Phase::kRunning && phase_ != Phase::kBlaming) return;
  look_for_cause();
  if (phase_ == Phase::kRunning && running(policy_.workers).size() + 1 == policy_.workers)
    enter(Phase::kRunning, kEarlyExitWarning);
}

void Supervisor::abandon(Time at) {
  abandoned_for_ = std::min(abandoned_for_, at);
  if (phase_ == Phase::kRunning || phase_ == Phase::kBlaming) look_for_cause();
}

void Supervisor::condemn(size_t process) {
  if (phase_ != Phase::kRunning) return;
  condemned_ = {.process = process, .exit = {.code = 1, .at = world_.now()}, .stalled = true};
  if (policy_.is_led) world_.attempt_failing(*condemned_);
  stop_all(SIGTERM);
}

void Supervisor::look_for_cause() {
  const std::vector<size_t> workers = running(policy_.workers);
  const auto cause = root_cause(exits_, policy_.workers, Time::max());
  const bool is_abandoned = abandoned_for_ != Time::max();
  if (cause && policy_.is_led) world_.attempt_failing(*cause);
  if (workers.empty()) {
    stop_all(SIGTERM);
  } else if (cause || is_abandoned) {
    // The rank at fault may still be on its way out, and a signal would hide its own exit code.
    const Time first = std::min(abandoned_for_, cause ? cause->exit.failed_at() : Time::max());
    const bool unclear = (!is_abandoned && cause && cause->exit.lost_peer) ||
                         std::ranges::any_of(workers, [&](size_t other) {
                           return world_.announced_failure(other).value_or(Time::max()) < first;
                         });
    if (phase_ == Phase::kRunning && unclear) enter(Phase::kBlaming, kBlameWindow);
    if (unclear) return;
    if (cause && !is_abandoned) world_.notice(Notice::kFailed, {cause->process});
    stop_all(SIGTERM);
  }
}

void Supervisor::on_gone(size_t process) {
  gone_.at(process) = true;
  if (process < policy_.workers) stop_servers_if_due();
  if ((phase_ == Phase::kStopping || phase_ == Phase::kKilling) && remaining().empty())
    end_attempt();
}

void Supervisor::on_time() {
  if (world_.now() < deadline_) {
    world_.wake_at(deadline_);
    return;
  }
  switch (phase_) {
    case Phase::kRunning:
      enter(Phase::kRunning, std::nullopt);
      world_.notice(Notice::kWaitedFor, running(policy_.workers));
      break;
    case Phase::kBlaming:
      stop_all(SIGTERM);
      break;
    case Phase::kStopping:
      world_.notice(Notice::kIgnoredStop, remaining());
      kill_all();
      break;
    case Phase::kKilling:
      world_.notice(Notice::kSurvivedKill, remaining());
      for (const size_t process : running(exits_.size()))
        exits_[process] = Exit{0, SIGKILL, world_.now()};
      end_attempt();
      break;
    case Phase::kBackoff:
      start();
      break;
    case Phase::kFinished:
      break;
  }
}

void Supervisor::request_stop(int signal) {
  // A job that is only clearing up after its success must not count as stopped.
  if (phase_ == Phase::kFinished || stop_signal_ != 0 || has_succeeded()) return;
  stop_signal_ = signal;
  if (phase_ == Phase::kBackoff && !policy_.is_led) {
    finish(std::nullopt);
  } else if (phase_ == Phase::kRunning || phase_ == Phase::kBlaming) {
    stop_all(signal);
  }
}

void Supervisor::request_kill() {
  request_stop(SIGKILL);
  if (phase_ == Phase::kStopping) kill_all();
}

void Supervisor::add_server() {
  ++policy_.servers;
  exits_.emplace_back();
  gone_.push_back(false);
  stop_servers_if_due();
}

bool Supervisor::may_restart() const {
  return phase_ != Phase::kFinished && stop_signal_ == 0 && attempt_ < policy_.max_restarts &&
         !has_succeeded();
}

bool Supervisor::has_succeeded() const {
  return (phase_ == Phase::kStopping || phase_ == Phase::kKilling) && !policy_.is_led &&
         !condemned_ && abandoned_for_ == Time::max() && running(policy_.workers).empty() &&
         !root_cause(exits_, policy_.workers, stopped_at_);
}

void Supervisor::enter(Phase phase, std::optional<Duration> limit) {
  phase_ = phase;
  deadline_ = limit ? world_.now() + *limit : Time::max();
  world_.wake_at(deadline_);
}

void Supervisor::stop_all(int signal) {
  stopped_at_ = world_.now();
  enter(Phase::kStopping, policy_.stop_grace);
  const std::vector<size_t> workers = running(policy_.workers);
  for (const size_t process : workers) world_.stop(process, signal);
  stop_servers_if_due();
}

// Only after the workers, which may want to finish a step before they save, also behind a wrapper
// that has died already. Servers keep nothing.
void Supervisor::stop_servers_if_due() {
  const std::vector<size_t> left = remaining();
  if (phase_ != Phase::kStopping || policy_.is_led ||
      (!left.empty() && left.front() < policy_.workers))
    return;
  for (const size_t process : running(exits_.size())) world_.kill(process);
}

void Supervisor::kill_all() {
  enter(Phase::kKilling, kKillPatience);
  for (const size_t process : remaining()) world_.kill(process);
}

void Supervisor::end_attempt() {
  phase_ = Phase::kBackoff;
  auto cause = condemned_ ? condemned_ : root_cause(exits_, policy_.workers, stopped_at_);
  // A batch system may signal every process of a job, and a worker can be quicker than the daemon.
  if (cause && stop_signal_ != 0 && cause->exit.status() == 128 + stop_signal_) cause.reset();
  if (policy_.is_led) {
    enter(Phase::kBackoff, std::nullopt);
    world_.attempt_over(cause, succeeded(exits_, policy_.workers, stopped_at_));
    return;
  }
  if (!cause || stop_signal_ != 0 || attempt_ >= policy_.max_restarts) {
    if (cause) world_.attempt_failed(*cause, std::nullopt);
    finish(cause);
    return;
  }
  const Duration delay = backoff_.after(stopped_at_ - started_at_);
  world_.attempt_failed(*cause, delay);
  enter(Phase::kBackoff, delay);
}

void Supervisor::finish(const std::optional<Failure>& cause) {
  enter(Phase::kFinished, std::nullopt);
  int exit_code = stop_signal_ != 0 ? 128 + stop_signal_ : 0;
  if (cause) exit_code = std::max(cause->exit.status(), 1);
  world_.finished({exit_code, cause, stop_signal_});
}

std::vector<size_t> Supervisor::running(size_t among) const {
  std::vector<size_t> found;
  for (size_t i = 0; i < among; ++i) {
    if (!exits_[i]) found.push_back(i);
  }
  return found;
}

std::vector<size_t> Supervisor::remaining() const {
  std::vector<size_t> found;
  for (size_t i = 0; i < (policy_.is_led ? policy_.workers : gone_.size()); ++i) {
    if (!gone_[i]) found.push_back(i);
  }
  return found;
}

}  // namespace ddpd
