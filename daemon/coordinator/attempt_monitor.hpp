#pragma once

#include "daemon/coordinator/live_analysis.hpp"
#include "daemon/coordinator/node_table.hpp"

namespace ddpd {

/// The part of the Coordinator that watches one attempt's ranks. It tells the nodes of stalls,
/// stragglers and findings, and knows who is really at fault when a process fails.
class AttemptMonitor {
 public:
  /// A reason to fail the attempt that no node will report.
  struct Fault {
    RootCause cause;
    Time at;
  };

  AttemptMonitor(const JobSpec& job, NodeTable& nodes, int attempt, int world_size);

  /// Ignores the messages that do not describe ranks.
  void receive(const NodeTable::Node& node, const message::ToCoordinator& message, Time now);

  /// Replicas differ on purpose once hook noop has been in force.
  void ignore_replicas() { compares_replicas_ = false; }

  /// Does what is due, and returns when to call it again.
  Time advance(Time now, bool is_stopping);

  /// Call it when all nodes are done.
  void finish(Time now) { analyze(now, /*is_over=*/true); }

  std::vector<Fault> take_faults() { return std::exchange(faults_, {}); }

  bool has_timed_out() const { return stall_detector_.has_timed_out(); }

  /// If a mismatch or a stall explains why a process has failed, blames its culprit instead.
  void correct(RootCause& cause) const;

 private:
  struct NodeStatus {
    message::IdleRanks idle;
    std::vector<RankStatus> ended;
    bool is_done = false;
  };

  void check_stall(Time now);
  void analyze(Time now, bool is_over);
  void announce(const Episode& episode);
  RootCause cause_at(const ProcessId& process, RootCause::Kind kind, std::string detail) const;
  RootCause cause_of(const Stall& stall) const;

  const JobSpec& job_;
  NodeTable& nodes_;
  int attempt_;
  Duration gather_for_;  // so that what other nodes are about to send is judged with a report
  std::map<int, NodeStatus> statuses_;                         // by node
  std::map<std::string, std::pair<int, std::string>> places_;  // node and host, by `rank` label
  StallDetector stall_detector_;
  Time check_stall_at_ = Time::max();
  LiveAnalysis analysis_;
  Time analyze_at_ = Time::max();
  std::map<int, bool> is_broadcast_;  // for each straggler
  bool compares_replicas_ = true;
  std::vector<Fault> faults_;
};

}  // namespace ddpd
