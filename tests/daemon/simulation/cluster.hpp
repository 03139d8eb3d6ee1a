#pragma once

#include <deque>
#include <map>
#include <random>

#include "daemon/coordinator/coordinator.hpp"

namespace ddpd::simulation {

class Node;

/// How often each kind of thing has happened, so that a test can show that it has.
using Counts = std::map<std::string, int>;

/// One job on a simulated clock and network, with the real Coordinator, and on each Node the real
/// CoordinatorClient, Supervisor and HookSwitch. It injects random faults, and checks that the
/// nodes agree. A violation throws std::logic_error.
class Cluster final : private Coordinator::Env {
 public:
  /// With `min_nodes` the job is elastic, and some of its nodes start late.
  Cluster(int nodes, std::optional<int> min_nodes, std::mt19937_64& random, Counts& counts);
  ~Cluster() override;

  /// Runs until every daemon has ended.
  void run();

  // For the nodes.
  Time now() override { return now_; }
  void after(Duration delay, std::function<void()> action);
  bool chance(int percent) { return pick(100) < percent; }
  int pick(int choices) { return static_cast<int>(random_() % choices); }
  Duration up_to(Duration longest) { return longest * pick(1001) / 1000; }
  void count(const std::string& what) { ++counts_[what]; }

  void host_coordinator(const std::string& inbox, const message::Hello& hello);
  void stop_coordinator();
  void send_to_coordinator(int node, const message::Envelope<message::ToCoordinator>& envelope);

  /// Whether a worker of this attempt has failed or hangs, so that the others cannot finish.
  bool is_broken(int attempt) const { return broken_attempts_.contains(attempt); }
  int waiting_ranks(int attempt) const;
  void check_launch(const Node& node, const message::StartAttempt& order);
  void check_cause(const RootCause& cause);
  void check_end(const message::JobEnd& end);

  JobSpec job;
  NodePlacement placement;
  Duration training_time{};

 private:
  // The way between one node and node 0, in one direction. It keeps the order of messages.
  struct Link {
    Time last_arrival;  // a frozen link has it in the future
    Time cut_until;
    bool loses_next = false;
  };

  void send(const message::Envelope<message::ToNode>& envelope) override;
  void warn(const std::string& /*text*/) override {}
  void inform(const std::string& /*text*/) override {}
  AttemptEndpoints endpoints_of(int attempt, const std::vector<std::string>& /*peers*/) override {
    return {"host0", 1000 + attempt};
  }

  void check_ranks(const Node& node, const message::StartAttempt& order);
  void start_daemon(int number, Duration delay);
  void carry(Link& link, std::function<void()> arrive);
  void advance_coordinator();
  void inject_fault();
  void break_worker(Node& node);
  void break_node(Node& node);

  std::mt19937_64& random_;
  Counts& counts_;
  bool uses_codec_;
  Time now_{std::chrono::hours(1)};
  std::multimap<Time, std::function<void()>> events_;
  std::vector<std::unique_ptr<Node>> daemons_;  // all that have ever run
  std::vector<Node*> nodes_;                    // the latest, by number
  std::vector<std::array<Link, 2>> links_;
  std::unique_ptr<Coordinator> coordinator_;
  Time coordinator_due_ = Time::max();

  int faults_ = 0;
  std::set<int> broken_attempts_;
  std::optional<int> broken_rank_;

  // What the current Coordinator has told any node.
  std::map<int, message::StartAttempt> orders_;    // by attempt
  std::map<int, std::map<int, int>> group_ranks_;  // by attempt, and then by node
  std::map<int, std::string> causes_;              // by attempt
  std::optional<message::JobEnd> end_;
};

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

}  // namespace ddpd::simulation
