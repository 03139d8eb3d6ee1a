#pragma once

#include <functional>

#include "daemon/coordinator/messages.hpp"
#include "protocol/proposer.hpp"

namespace ddpd {

/// How a request for a live switch has ended.
struct SwitchOutcome {
  std::string refusal;           // empty if the hook is, or will be, in force
  std::optional<uint64_t> step;  // the first under the new hook, if that has come yet
  bool is_refused = false;       // false if a later switch, or the job's end, has dropped it
  bool was_in_force = false;

  std::string describe(const HookSpec& hook) const;
};

/// One node's side of live switches, and the one place that has the node's hook in force. It passes
/// requests to the Coordinator, puts that one's proposals to the workers, and votes for them.
class HookSwitch {
 public:
  using Done = std::function<void(const SwitchOutcome&)>;

  class Env {
   public:
    virtual ~Env() = default;
    virtual Time now() = 0;
    /// Returns false, and sends nothing, while the Coordinator cannot be reached.
    virtual bool send(const message::ToCoordinator& message) = 0;

    /// Null unless there is an attempt, and it is neither failing nor being stopped.
    virtual switching::Proposer* proposer() = 0;
    virtual int rank_of(size_t slot) = 0;
    /// Why the hook cannot work here, as far as the daemon can tell; otherwise empty.
    virtual std::string obstacle_to(const HookSpec& hook) = 0;
    /// Starts the hook's parameter servers that are missing. Returns whether all are ready.
    virtual bool ensure_servers_started(const HookSpec& hook) = 0;
    /// Says how one of those has ended; empty if none has.
    virtual std::string server_failure() = 0;

    /// active() has changed by a live switch.
    virtual void on_switched(const HookSpec& previous, bool is_automatic) = 0;
    /// Not called for the switches that `hook: auto` makes.
    virtual void on_outcome(const HookSpec& hook, const SwitchOutcome& outcome) = 0;
  };

  HookSwitch(HookSpec hook, Env& env) : active_(std::move(hook)), env_(env) {}

  const HookSpec& active() const { return active_; }
  /// Takes the Coordinator's hook between two attempts. Returns whether it is another.
  bool set_active(const HookSpec& hook);

  /// A request outlasts a restart. With no `timeout` it stays open until the workers answer.
  void request(const HookSpec& hook, std::optional<Duration> timeout, Done done);
  /// Answers the requests for this `auto`, which the Coordinator has made the job's hook.
  void confirm_auto(const HookSpec& hook, bool was_in_force);
  /// Answers all open requests, which the Coordinator no longer will.
  void drop_requests(const std::string& reason);

  /// Returns false, and does nothing, if the message is not about a switch.
  bool receive(const message::ToNode& message);
  /// Reads the workers' votes. Call it after receive(), and again at the time that it returns.
  Time poll();
  /// Call it before the attempt's Proposer is destroyed.
  void end_attempt();

  bool is_switching() const { return current_.has_value(); }

 private:
  struct Switch {
    message::Proposal proposal;
    Time since;                               // its proposal, and then its commit
    switching::Proposer* proposer = nullptr;  // once it is put to the workers
    message::Vote::Kind vote = message::Vote::Kind::kPending;
    bool is_committed = false;
  };

  void on_decision(const message::Decision& decision);
  void vote(Switch& current);
  std::string why_pending(const Switch& current) const;
  void adopt(Switch& current);
  void close_current();
  void answer(const HookSpec& hook, const SwitchOutcome& outcome);

  HookSpec active_;
  std::optional<HookSpec> requested_as_;  // active_, before `transport: shm` became `auto`
  Env& env_;
  std::vector<std::pair<HookSpec, Done>> requests_;
  std::optional<Switch> current_;
  uint32_t last_committed_ = 0;  // the generation
};

}  // namespace ddpd
