#pragma once

#include "daemon/coordinator/messages.hpp"
#include "daemon/supervise/supervisor.hpp"

namespace ddpd {

/// One node's part in its job's attempts. It carries out the Coordinator's orders with a
/// Supervisor, reports what that finds, and decides alone only while it cannot reach the
/// Coordinator. Like both of them, it does no I/O and reads no clock of its own.
class CoordinatorClient final : private Supervisor::Listener {
 public:
  /// No method may call back into the CoordinatorClient.
  class Env : public Supervisor::Env {
   public:
    /// Returns false, and sends nothing, while the Coordinator cannot be reached.
    virtual bool send(const message::ToCoordinator& message) = 0;
    virtual void reconnect() = 0;

    virtual const HookSpec& hook() const = 0;
    /// Starts this node's processes.
    virtual void launch(const message::StartAttempt& order) = 0;
    /// What the Coordinator is to know of an attempt that is over: the cause, the ranks and steps.
    virtual message::AttemptDone describe_attempt(const std::optional<Failure>& cause,
                                                  const std::vector<size_t>& succeeded) = 0;
    /// Clears away an attempt. Another will follow.
    virtual void prepare_restart(const message::Restart& restart) = 0;
    /// The last call.
    virtual void finish(const message::JobEnd& end) = 0;
  };

  /// `attempts` is above 0 if an earlier daemon has run some.
  CoordinatorClient(const JobSpec& job, const NodePlacement& placement, int attempts, Env& env);

  /// For the events of this node's processes.
  Supervisor& supervisor() { return supervisor_; }
  const Supervisor& supervisor() const { return supervisor_; }
  /// The attempts that have been started.
  int attempts() const { return run_.attempts; }
  /// The run with those attempts, but with its time and steps as of the latest one's start.
  const message::RunProgress& run() const { return run_; }
  bool is_leaving() const { return is_leaving_; }
  bool can_restart() const {
    return can_restart_ && (placement_.is_elastic() || run_.restarts() <= job_.restart.max);
  }

  /// Ignores the messages that are not about attempts.
  void receive(const message::ToNode& message);
  void on_disconnected(const std::string& reason);

  /// Stops the job on all nodes.
  void request_stop(const message::Stop& stop);
  /// Stops only this node, which the others treat as lost.
  void leave(int signal);
  /// Makes the current attempt the last.
  void forbid_restarts() { can_restart_ = false; }

 private:
  void on_failure(const Failure& failure) override;
  void on_attempt_over(const std::optional<Failure>& cause,
                       const std::vector<size_t>& succeeded) override;
  void start_attempt(const message::StartAttempt& order);
  void prepare_restart(const message::Restart& restart);
  void continue_without_coordinator();

  const JobSpec& job_;
  const NodePlacement& placement_;
  Env& env_;
  Supervisor supervisor_;
  message::RunProgress run_;
  bool has_attempt_ = false;  // until the Coordinator has said how it ended
  bool can_restart_ = true;
  bool is_leaving_ = false;
  std::string disconnect_reason_;  // until it tries to reconnect
};

}  // namespace ddpd
