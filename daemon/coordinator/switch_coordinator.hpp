#pragma once

#include "daemon/coordinator/node_table.hpp"

namespace ddpd {

/// The Coordinator's side of live switches: a two-phase commit among the nodes, one switch at a
/// time. It holds the job's hook, which every attempt starts with.
class SwitchCoordinator {
 public:
  /// What `hook: auto` must know of the switches that have ended.
  struct Outcomes {
    bool has_user_chosen = false;  // the hook that a user has asked for is in force
    std::string automatic_refusal;
  };

  explicit SwitchCoordinator(NodeTable& nodes) : nodes_(nodes) {}

  HookSpec hook;  // never `auto`

  /// Replaces an open request for another hook. Requests for the same hook, as after a reload on
  /// each node, share one switch.
  void on_request(const message::SwitchRequest& request, Time now);
  /// Proposes a hook for `hook: auto`, with no timeout, unless another switch is open.
  void propose_automatically(const HookSpec& wanted);
  /// Whether the latest proposal is such a one.
  bool is_automatic() const { return proposal_.is_automatic; }
  /// Ends the open switch, if there is one. If the workers have just committed it, it holds, but
  /// does not count as a user's choice.
  void withdraw(const std::string& reason);
  Outcomes take_outcomes() { return std::exchange(outcomes_, {}); }

  void on_vote(NodeTable::Node& node, const message::Vote& vote);
  /// Throws std::runtime_error if the hook is `auto`.
  void on_committed(const message::HookCommitted& committed);

  /// Says whether an attempt is running. An open request is proposed again to the next attempt.
  void set_running(bool is_running);
  /// Ignores votes until the next attempt, since this one is failing or being stopped.
  void stop_voting() { takes_votes_ = false; }

  /// Refuses a request that has timed out. Returns when to call it again.
  Time advance(Time now);

 private:
  using Decision = message::Decision;

  void propose();
  void decide(Decision::Kind kind, const std::string& reason = "", const std::string& late = "");

  NodeTable& nodes_;
  message::Proposal proposal_;
  bool is_open_ = false;
  uint32_t last_committed_ = 0;  // the generation
  uint32_t last_withdrawn_ = 0;
  Outcomes outcomes_;
  Time requested_at_;
  Time deadline_;
  bool is_running_ = false;
  bool takes_votes_ = false;
};

}  // namespace ddpd
