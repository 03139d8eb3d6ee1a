#pragma once

#include "daemon/coordinator/attempt_monitor.hpp"
#include "daemon/coordinator/rendezvous_round.hpp"
#include "daemon/coordinator/timing.hpp"
#include "daemon/coordinator/tuning_coordinator.hpp"

namespace ddpd {

/// Takes a job's decisions, for one node or many: which nodes are in, when an attempt starts or is
/// aborted, who is at fault, whether ranks have stalled, whether the hook switches, and whether the
/// job restarts or ends. It runs in node 0's daemon, does no I/O, and reads no clock of its own.
class Coordinator {
 public:
  /// No method may call back into the Coordinator.
  class Env {
   public:
    virtual ~Env() = default;
    virtual Time now() = 0;
    virtual void send(const message::Envelope<message::ToNode>& envelope) = 0;
    virtual void warn(const std::string& text) = 0;
    virtual void inform(const std::string& text) = 0;
    /// Reserves the ports of an attempt, for other nodes with these addresses. Throws
    /// std::system_error.
    virtual AttemptEndpoints endpoints_of(int attempt, const std::vector<std::string>& peers) = 0;
  };

  /// `inbox` and `hello` are node 0's, which is admitted at once. `run_id` names the run's folder,
  /// unless a node has one already.
  Coordinator(const JobSpec& job, const NodePlacement& placement, const std::string& inbox,
              const message::Hello& hello, const std::string& run_id, Env& env);

  /// Throws std::exception if the message's values are invalid.
  void receive(const message::Envelope<message::ToCoordinator>& envelope);

  /// Gives up all nodes but node 0, since their messages went through the store.
  void on_store_lost();

  /// Does what is due. Call it after either of those, and again at the time that it returns.
  Time advance();

  /// Whether the job has ended, and all other nodes have left.
  bool is_finished() const {
    return phase_ == Phase::kEnded && nodes_.by_inbox.size() <= 1 && nodes_.waiting.empty() &&
           rejected_inbox_.empty();
  }

  /// Whether it must be given only signed messages from now on.
  bool is_authenticated() const { return run_.is_authenticated; }

 private:
  using Node = NodeTable::Node;
  enum class Phase { kRendezvous, kRunning, kEnded };

  struct FailureReport {
    RootCause cause;
    Time failed_at;
    bool lost_peer = false;
    bool blames_switch = false;
  };

  struct AttemptState {
    Time started_at;
    size_t nodes = 0;
    size_t working_nodes = 0;
    int world_size = 0;
    std::vector<FailureReport> failures;
    std::vector<int> succeeded;  // ranks
    bool is_stopping = false;
    bool is_resizing = false;  // it is being stopped for newcomers, and not for a failure
    Time failed_at = Time::max();
    Time abort_at = Time::max();
    Time warn_at = Time::max();  // of nodes that still run after another has finished
  };

  void admit(const std::string& inbox, const message::Hello& hello);
  void welcome(const std::string& inbox, const message::Hello& hello);
  void decide_on_authentication();
  void merge_run_progress(const message::Hello& hello);
  void remove_node(const std::string& inbox, const std::string& reason);
  void remove_nodes(Time silent_since, const std::string& reason);
  void relay(const std::string& inbox, const message::ToCoordinator& body);
  void handle(Node& node, const message::ToCoordinator& body);
  void handle_waiting(const std::string& inbox, const message::ToCoordinator& body);
  void on_stop(const message::Stop& stop);
  void on_done(Node& node, const message::AttemptDone& done);
  void schedule_abort(Time failed_at, bool lost_peer);
  void check_heartbeats(Time now);
  Time advance_rendezvous(Time now);
  Time advance_attempt(Time now);
  Time advance_resize(Time now);
  void take_faults();
  void start_attempt();
  void end_attempt();
  void restart(const std::optional<RootCause>& cause, Duration delay, bool is_free);
  void end_job(const message::JobEnd& end);

  const JobSpec& job_;
  const NodePlacement& placement_;
  Env& env_;
  message::Hello own_hello_;
  NodeTable nodes_;
  SwitchCoordinator switches_{nodes_};
  TuningCoordinator tuning_{nodes_, switches_};
  Backoff backoff_;

  Phase phase_ = Phase::kRendezvous;
  message::RunProgress run_;
  Time run_started_at_;
  AttemptState attempt_;
  std::unique_ptr<AttemptMonitor> monitor_;  // from the first attempt on
  bool has_started_attempt_ = false;         // under this Coordinator, and not only an earlier one
  bool can_restart_ = true;
  int stop_signal_ = 0;
  std::string rejected_inbox_;  // of a node whose Hello has ended the job, until it leaves
  bool has_had_unsigned_node_ = false;
  Time check_heartbeats_at_;
  RendezvousRound round_;
};

}  // namespace ddpd
