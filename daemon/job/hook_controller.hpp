#pragma once

#include "daemon/coordinator/hook_switch.hpp"
#include "daemon/job/hook_use_reader.hpp"

namespace ddpd {

/// The part of a Job that has its hook. It connects the HookSwitch to the attempt's processes, and
/// shows switches and the state of `hook: auto` in the log, the events and the metrics.
class HookController final : private HookSwitch::Env {
 public:
  struct Listener {
    /// Returns false while the Coordinator cannot be reached.
    std::function<bool(const message::ToCoordinator&)> send;
    /// Whether the attempt is neither failing nor being stopped.
    std::function<bool()> is_healthy;
    /// Reports the steps so far to the Coordinator.
    Callback flush_steps;
    /// active(), requested() or next() may have changed.
    Callback on_change;
  };

  HookController(const JobContext& context, Listener listener);

  /// The hook in force, which is never `auto`.
  const HookSpec& active() const { return switch_.active(); }
  /// The hook that the user has asked for: `auto`, or else the one in force.
  HookSpec requested() const;
  /// The hook with which a restart would begin. A trial does not change it.
  HookSpec next() const;
  /// None unless the job's hook is `auto`, or has been.
  const std::optional<TuningState>& tuning() const { return tuning_; }
  bool is_tuning() const { return tuning_ && tuning_->phase != TuningState::kOff; }

  void request(const HookSpec& hook, std::optional<Duration> timeout, HookSwitch::Done done);
  void drop_requests(const std::string& reason) { switch_.drop_requests(reason); }

  /// Ignores the messages that are not about hooks.
  void receive(const message::ToNode& message);

  /// Takes the Coordinator's hook between two attempts.
  void set_active(const HookSpec& hook);
  void begin_attempt(Attempt& attempt);
  /// Takes note of a switch that the workers have just committed.
  void poll_now() { switch_.poll(); }
  /// Call it before the attempt is destroyed.
  void end_attempt();

  /// For a report of steps; none unless the job's hook is `auto`.
  std::optional<message::HookUse> read_use();

 private:
  // HookSwitch::Env
  Time now() override { return Clock::now(); }
  bool send(const message::ToCoordinator& message) override { return listener_.send(message); }
  switching::Proposer* proposer() override;
  int rank_of(size_t slot) override { return attempt_->id_of(slot).index; }
  std::string obstacle_to(const HookSpec& hook) override;
  bool ensure_servers_started(const HookSpec& hook) override {
    return attempt_->ensure_servers_started(hook.servers());
  }
  std::string server_failure() override {
    return attempt_ != nullptr ? attempt_->provisional_server_failure() : "";
  }
  void on_switched(const HookSpec& previous, bool is_automatic) override;
  void on_outcome(const HookSpec& hook, const SwitchOutcome& outcome) override;

  void poll();
  void on_tuning(const TuningUpdate& update);
  void on_active_changed();

  const JobContext& context_;
  Listener listener_;
  HookSwitch switch_;
  std::optional<TuningState> tuning_;
  std::optional<TuningState> written_;  // as the last event has it
  Attempt* attempt_ = nullptr;
  std::optional<HookUseReader> use_reader_;
  Timer timer_;
};

}  // namespace ddpd
