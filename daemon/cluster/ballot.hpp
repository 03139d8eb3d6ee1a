#pragma once

#include <functional>
#include <set>

#include "daemon/cluster/roster.hpp"

namespace ddpd::cluster {

/// The Leader's side of live switches. A hook is YAML text here, which the nodes check.
class Ballot {
 public:
  Ballot(const Roster& roster, std::function<void(const Json&)> broadcast)
      : roster_(roster), broadcast_(std::move(broadcast)) {}

  std::string hook;  // in force

  /// Nodes that ask for the same hook, as after a reload on each, share one switch. Returns the
  /// answer if that hook is in force already.
  std::optional<Json> request(const Json& message, Time now);

  void on_vote(const Json& message);

  /// A request outlasts an attempt, and is put to the next.
  void set_running(bool is_running);

  /// Returns when to call it again.
  Time advance(Time now);

 private:
  struct Request {
    std::string hook;
    Time made_at;
    Time deadline;
    std::set<std::string> agreed;  // by inbox
  };

  void propose(Request& request);
  void decide(const std::string& refusal, bool is_refused);

  const Roster& roster_;
  std::function<void(const Json&)> broadcast_;
  std::unique_ptr<Request> request_;
  uint32_t generation_ = 0;
  bool is_running_ = false;
};

}  // namespace ddpd::cluster
