#include "daemon/supervise/supervisor.hpp"

#include <algorithm>
#include <csignal>

namespace ddpd {

void Supervisor::start(bool may_restart) {
  may_restart_ = may_restart;
  exits_.assign(workers_, std::nullopt);
  not_gone_ = running_workers();
  stalled_.reset();
  has_failed_ = false;
  remote_failure_at_ = Time::max();
  enter(Phase::kRunning, std::nullopt);
}

void Supervisor::on_exit(size_t process, const Exit& exit) {
  exits_.resize(std::max(exits_.size(), process + 1));
  exits_[process] = exit;
  on_handed_over(process);
  stop_if_cause_is_clear();
  if (is_running() && running_workers().size() + 1 == workers_)
    enter(Phase::kRunning, kEarlyExitWarning);
}

void Supervisor::on_gone(size_t process) {
  std::erase(not_gone_, process);
  if (phase_ >= Phase::kStopping && not_gone_.empty()) end_attempt();
}

void Supervisor::on_handed_over(size_t worker) {
  std::erase(handing_over_, worker);
  if (phase_ == Phase::kHandingOver && handing_over_.empty()) signal_all();
}

void Supervisor::on_time() {
  if (env_.now() < deadline_) {
    env_.wake_at(deadline_);
  } else if (phase_ == Phase::kRunning) {
    enter(Phase::kRunning, std::nullopt);
    env_.notice(Notice::kStillRunning, running_workers());
  } else if (phase_ == Phase::kBlaming) {
    stop_all(SIGTERM, /*hands_over=*/true);
  } else if (phase_ == Phase::kHandingOver) {
    env_.notice(Notice::kSlowHandover, handing_over_);
    signal_all();
  } else if (phase_ == Phase::kStopping) {
    env_.notice(Notice::kIgnoredStop, not_gone_);
    kill_all();
  } else if (phase_ == Phase::kKilling && may_restart_ && stop_signal_ == 0 && !is_healthy()) {
    env_.notice(Notice::kSlowToDie, not_gone_);
    enter(Phase::kAwaitingRelease, kReleaseTimeout);
  } else {
    env_.notice(Notice::kSurvivedKill, not_gone_);
    for (const size_t worker : running_workers()) exits_[worker] = Exit{0, SIGKILL, env_.now()};
    end_attempt();
  }
}

void Supervisor::request_stop(int signal, bool job_goes_on) {
  if (stop_signal_ == 0) stop_signal_ = signal;
  if (is_running() || phase_ == Phase::kBlaming) stop_all(signal, job_goes_on);
  if (phase_ == Phase::kHandingOver && (!job_goes_on || signal == SIGKILL)) signal_all();
  if (signal == SIGKILL && phase_ == Phase::kStopping) kill_all();
  if (phase_ == Phase::kAwaitingRelease) enter(Phase::kKilling, Duration());
}

void Supervisor::abort(Time failed_at) {
  remote_failure_at_ = std::min(remote_failure_at_, failed_at);
  stop_if_cause_is_clear();
}

void Supervisor::fail_for_stall(size_t process) {
  if (!is_running()) return;
  stalled_ = {.process = process, .exit = {.code = 1, .at = env_.now()}, .stalled = true};
  has_failed_ = true;
  listener_.on_failure(*stalled_);
  stop_all(SIGTERM, /*hands_over=*/true);
}

// The rank at fault may still be exiting, and a signal would then hide its own exit code.
void Supervisor::stop_if_cause_is_clear() {
  if (!is_running() && phase_ != Phase::kBlaming) return;
  const std::vector<size_t> workers = running_workers();
  const auto cause = root_cause(exits_, workers_, Time::max());
  const bool is_aborted = remote_failure_at_ != Time::max();
  has_failed_ = cause.has_value();
  if (cause) listener_.on_failure(*cause);
  if (!cause && !is_aborted && !workers.empty()) return;

  const Time first = std::min(remote_failure_at_, cause ? cause->exit.failed_at() : Time::max());
  const bool is_victim = cause && cause->exit.lost_peer;
  if (std::ranges::any_of(workers, [&](size_t worker) {
        return (is_victim && !is_aborted) ||
               env_.announced_failure(worker).value_or(Time::max()) < first;
      })) {
    if (is_running()) enter(Phase::kBlaming, kBlameWindow);
    return;
  }
  if (cause && !is_victim && cause->exit.failed_at() == first && !workers.empty())
    env_.notice(Notice::kFailed, {cause->process});
  stop_all(SIGTERM, /*hands_over=*/true);
}

void Supervisor::enter(Phase phase, std::optional<Duration> timeout) {
  phase_ = phase;
  deadline_ = timeout ? env_.now() + *timeout : Time::max();
  env_.wake_at(deadline_);
}

void Supervisor::stop_all(int signal, bool hands_over) {
  stopped_at_ = env_.now();
  signal_ = signal;
  handing_over_.clear();
  for (const size_t worker : running_workers()) {
    if (hands_over && env_.ask_for_handover(worker)) handing_over_.push_back(worker);
  }
  if (handing_over_.empty()) return signal_all();
  enter(Phase::kHandingOver, std::max(kHandoverTimeout, stop_grace_));
}

void Supervisor::signal_all() {
  enter(Phase::kStopping, stop_grace_);
  for (const size_t worker : running_workers()) env_.stop(worker, signal_);
}

void Supervisor::kill_all() {
  enter(Phase::kKilling, kKillTimeout);
  for (const size_t worker : not_gone_) env_.kill(worker);
}

void Supervisor::end_attempt() {
  enter(Phase::kIdle, std::nullopt);
  listener_.on_attempt_over(stalled_ ? stalled_ : root_cause(exits_, workers_, stopped_at_),
                            succeeded(exits_, workers_, stopped_at_));
}

std::vector<size_t> Supervisor::running_workers() const {
  std::vector<size_t> found;
  for (size_t i = 0; i < workers_; ++i) {
    if (!exits_[i]) found.push_back(i);
  }
  return found;
}

}  // namespace ddpd
