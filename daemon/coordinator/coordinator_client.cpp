#include "daemon/coordinator/coordinator_client.hpp"

#include <fmt/format.h>

#include <csignal>

#include "common/text.hpp"

namespace ddpd {

CoordinatorClient::CoordinatorClient(const JobSpec& job, const NodePlacement& placement,
                                     int attempts, Env& env)
    : job_(job),
      placement_(placement),
      env_(env),
      supervisor_(job.workers_per_node, job.stop_grace + placement.stop_delay(), env, *this),
      run_{.attempts = attempts, .is_authenticated = !job.rendezvous.secret_file.empty()} {}

void CoordinatorClient::receive(const message::ToNode& message) {
  if (const auto* order = std::get_if<message::StartAttempt>(&message)) {
    if (!has_attempt_) start_attempt(*order);
  } else if (const auto* abort = std::get_if<message::AbortAttempt>(&message)) {
    supervisor_.abort(env_.now() - abort->age);
  } else if (const auto* stop = std::get_if<message::Stop>(&message)) {
    supervisor_.request_stop(std::clamp(stop->signal, 1, SIGSYS));
  } else if (const auto* restart = std::get_if<message::Restart>(&message)) {
    if (supervisor_.is_idle()) prepare_restart(*restart);
  } else if (const auto* end = std::get_if<message::JobEnd>(&message)) {
    env_.finish(*end);
  }
}

void CoordinatorClient::start_attempt(const message::StartAttempt& order) {
  // The order has crossed this node's Stop.
  if (supervisor_.stop_signal() != 0) {
    env_.send(message::AttemptDone{});
    return;
  }
  has_attempt_ = true;
  run_ = order.run;
  ++run_.attempts;
  run_.world_size = order.ranks.world_size;
  supervisor_.start(can_restart());
  env_.launch(order);
}

void CoordinatorClient::prepare_restart(const message::Restart& restart) {
  if (has_attempt_ && restart.is_free) ++run_.free_restarts;
  has_attempt_ = false;
  env_.prepare_restart(restart);
}

void CoordinatorClient::on_failure(const Failure& failure) {
  env_.send(message::AttemptFailing{env_.now() - failure.exit.failed_at(), failure.exit.lost_peer});
}

void CoordinatorClient::on_attempt_over(const std::optional<Failure>& cause,
                                        const std::vector<size_t>& succeeded) {
  if (!disconnect_reason_.empty() || is_leaving_) return continue_without_coordinator();
  message::AttemptDone done = env_.describe_attempt(cause, succeeded);
  if (cause) done.failure = {env_.now() - cause->exit.failed_at(), cause->exit.lost_peer};
  done.can_restart = can_restart_;
  env_.send(done);
}

void CoordinatorClient::request_stop(const message::Stop& stop) {
  supervisor_.request_stop(stop.signal, /*job_goes_on=*/is_leaving_);
  const bool is_sent = is_leaving_ ? env_.send(message::AttemptFailing{}) : env_.send(stop);
  if (supervisor_.is_idle() && (is_leaving_ || !is_sent)) continue_without_coordinator();
}

void CoordinatorClient::leave(int signal) {
  is_leaving_ = placement_.nodes > 1 && supervisor_.stop_signal() == 0;
  request_stop({signal});
}

void CoordinatorClient::on_disconnected(const std::string& reason) {
  disconnect_reason_ = reason;
  if (supervisor_.is_idle()) return continue_without_coordinator();
  supervisor_.abort(Time());
}

// This node's workers are gone, and nobody will say what comes next.
void CoordinatorClient::continue_without_coordinator() {
  const std::string reason = std::exchange(disconnect_reason_, "");
  if (const int signal = supervisor_.stop_signal()) return env_.finish({128 + signal, signal});
  const std::string& host = placement_.host_of_node_0();
  const RootCause cause = RootCause::of_lost_node(0, 0, host, attempts() - 1, reason);
  if (placement_.can_rejoin() && can_restart()) {
    if (has_attempt_) prepare_restart({cause, {}, env_.hook(), placement_.is_elastic()});
    env_.reconnect();
  } else if (has_attempt_) {
    env_.finish({.exit_code = 1, .cause = cause});
  } else {
    env_.finish({.exit_code = 1,
                 .error = fmt::format("node 0 ({}) was lost: {}", printable(host), reason)});
  }
}

}  // namespace ddpd
