#pragma once

#include <csignal>

#include "daemon/coordinator/coordinator_client.hpp"
#include "daemon/coordinator/hook_switch.hpp"
#include "tests/daemon/simulation/cluster.hpp"

namespace ddpd::simulation {

/// One daemon of a Cluster. It stands in for Job and RendezvousClient, and simulates the workers.
class Node final : private CoordinatorClient::Env, private HookSwitch::Env {
 public:
  static constexpr int kWorkers = 2;

  Node(Cluster& cluster, int number);

  void start(Duration delay);
  void receive(const message::Envelope<message::ToNode>& envelope);
  void on_connection_closed(const std::string& inbox);

  // What users, and faults, do to it.
  void request_switch(const HookSpec& hook, std::optional<Duration> timeout);
  void request_stop(int signal) { client_.request_stop({signal}); }
  void leave() { client_.leave(SIGTERM); }
  void kill_daemon();
  /// Makes a running worker fail or hang. Returns its rank, if there is one.
  std::optional<int> break_worker(bool hangs);
  /// Has a running worker fail soon, with a connection error.
  void lose_peer();

  int number() const { return number_; }
  const std::string& inbox() const { return inbox_; }
  int attempt() const { return attempt_; }
  bool is_alive() const { return is_alive_; }
  bool has_workers() const { return is_alive_ && !client_.supervisor().is_idle(); }
  int waiting_ranks() const {
    return static_cast<int>(std::ranges::count_if(
        workers_, [](const Worker& worker) { return worker.is_running && !worker.hangs; }));
  }
  bool is_hanging() const { return std::ranges::any_of(workers_, &Worker::hangs); }

 private:
  struct Worker {
    bool is_running = false;
    bool hangs = false;
    bool has_state = false;  // from ddpd.keep(), which it has not handed over yet
    std::optional<Time> announced_failure;
  };

  Time now() override { return cluster_.now(); }
  void wake_at(Time time) override;
  bool ask_for_handover(size_t worker) override;
  void stop(size_t process, int signal) override;
  void kill(size_t process) override { exit_later(process, {.signal = SIGKILL}, {}); }
  std::optional<Time> announced_failure(size_t process) override {
    return workers_.at(process).announced_failure;
  }
  void notice(Supervisor::Notice /*notice*/, const std::vector<size_t>& /*processes*/) override {}
  bool send(const message::ToCoordinator& message) override;
  void reconnect() override;
  const HookSpec& hook() const override { return hook_switch_.active(); }
  void launch(const message::StartAttempt& order) override;
  message::AttemptDone describe_attempt(const std::optional<Failure>& cause,
                                        const std::vector<size_t>& succeeded) override;
  void prepare_restart(const message::Restart& restart) override;
  void finish(const message::JobEnd& end) override;

  switching::Proposer* proposer() override {
    return proposer_ && client_.supervisor().is_healthy() ? proposer_.get() : nullptr;
  }
  int rank_of(size_t slot) override { return first_rank_ + static_cast<int>(slot); }
  std::string obstacle_to(const HookSpec& /*hook*/) override { return ""; }
  bool ensure_servers_started(const HookSpec& /*hook*/) override { return true; }
  std::string server_failure() override { return ""; }
  void on_switched(const HookSpec& /*previous*/, bool is_automatic) override;
  void on_outcome(const HookSpec& hook, const SwitchOutcome& outcome) override;

  void later(Duration delay, std::function<void()> action);
  void later_in_attempt(Duration delay, std::function<void()> action);
  message::Hello hello() const;
  void send_heartbeat();
  void report_stall();
  void report_steps();
  void on_tuning(const TuningState& state);
  void disconnect(const std::string& reason);
  void exit_later(size_t worker, Exit exit, Duration delay);
  void poll_switch();
  void step(size_t worker);
  void end_attempt();

  Cluster& cluster_;
  int number_;
  std::string daemon_id_;
  bool is_alive_ = false;

  // The connection.
  std::string inbox_;
  bool is_connected_ = false;
  bool is_admitted_ = false;
  Time joining_since_;
  Time connected_at_;
  Time heard_at_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;

  // The attempt.
  int attempt_ = -1;
  int first_rank_ = 0;
  Time started_at_;
  std::array<Worker, kWorkers> workers_;
  switching::ControlBlock& block_;
  std::unique_ptr<switching::Proposer> proposer_;
  bool has_switched_ = false;
  uint64_t reported_steps_ = 0;

  int open_requests_ = 0;
  Time supervisor_due_;
  uint64_t polls_ = 0;
  HookSwitch hook_switch_;
  std::optional<TuningState> tuning_;  // while the job's hook is auto
  CoordinatorClient client_;
};

}  // namespace ddpd::simulation
