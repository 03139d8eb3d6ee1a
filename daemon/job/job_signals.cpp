// How a signal, or a request to stop, gets to a Job's workers.
#include "common/signals.hpp"
#include "daemon/job/job.hpp"

namespace ddpd {
namespace {

using keeper::Order;

}  // namespace

void Job::request_stop(int signal, bool got_it) {
  linger_until_ = Time();
  if (record_.exit_code) return;
  if (got_it) signal_patience_ms_ = signal_spread_ms();
  if (membership_) {
    pass_on_stop(signal, got_it);
  } else {
    supervisor_.request_stop(signal);
  }
}

void Job::request_kill() {
  request_stop(SIGKILL);
  if (!record_.exit_code) supervisor_.request_kill();
}

void Job::step_out(int signal) {
  is_stepping_out_ = true;
  request_stop(signal, /*got_it=*/true);
}

void Job::forbid_restarts() {
  may_restart_ = false;
  supervisor_.forbid_restarts();
}

int32_t Job::signal_spread_ms() const {
  if (setting_.site.slurm_job.empty()) return 0;
  return std::max(kSignalSpreadMs, static_cast<int32_t>(setting_.stop_delay().count()));
}

void Job::notify(int signal) {
  if (!supervisor_.has_attempt() && !record_.exit_code) {
    log().info("got {} with no workers running; they will get it after their first step",
               signal_name(signal));
    for (int rank = 0; rank < spec().workers_per_node; ++rank) hold_signal(rank, signal);
    return;
  }
  for (int rank = 0; attempt_ && rank < spec().workers_per_node; ++rank)
    attempt_->send(rank,
                   {Order::Kind::kNotify, signal, std::min(signal_spread_ms(), kSignalSpreadMs)});
}

// A warning of preemption comes only once, and a script that has made a step has its handlers.
void Job::hold_signal(size_t process, int signal) {
  held_signals_.emplace(process, signal);
  held_signals_due_.every(std::chrono::milliseconds(100));
}

void Job::pass_on_held_signals() {
  std::erase_if(held_signals_, [this](const auto& held) {
    if (!supervisor_.is_running() || !metrics_->pulse(held.first).has_stepped) return false;
    attempt_->send(held.first, {Order::Kind::kNotify, held.second, 0});
    return true;
  });
  if (held_signals_.empty()) held_signals_due_.cancel();
}

}  // namespace ddpd
