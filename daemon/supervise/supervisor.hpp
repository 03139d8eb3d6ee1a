#pragma once

#include "daemon/supervise/backoff.hpp"
#include "daemon/supervise/blame.hpp"

namespace ddpd {

/// Decides when a job's processes start, stop and start again. It does no I/O and reads no clock of
/// its own, and every state has a deadline but kRunning, and the wait for a Leader.
class Supervisor {
 public:
  // A Python with torch can take several seconds from hanging up to exiting.
  static constexpr Duration kBlameWindow = std::chrono::seconds(8);
  static constexpr Duration kKillPatience = std::chrono::seconds(10);
  static constexpr Duration kEarlyExitWarning = std::chrono::seconds(60);

  struct Policy {
    size_t workers = 1;
    size_t servers = 0;  // numbered after the workers, and stopped when those are done
    int max_restarts = 0;
    Duration backoff{};
    Duration stop_grace{};
    int first_attempt = 0;  // above 0 if an earlier daemon has spent restarts

    /// Of one node among many: each attempt is started from outside, and is over when the workers
    /// are. Servers are left running then, for the other nodes.
    bool is_led = false;
  };

  struct Outcome {
    int exit_code = 0;
    std::optional<Failure> cause;
    int stop_signal = 0;
  };

  enum class Notice {
    kFailed,        // the others are being stopped
    kWaitedFor,     // still running long after another worker exited with 0
    kIgnoredStop,   // being killed
    kSurvivedKill,  // given up on
  };

  /// No method may call back into the Supervisor.
  class World {
   public:
    virtual ~World() = default;
    virtual Time now() = 0;

    /// Asks for on_time(), in place of any earlier request. Time::max() is never.
    virtual void wake_at(Time time) = 0;

    /// Each process must later have its on_exit() and on_gone(), even if it could not be started.
    virtual void launch(int attempt) = 0;
    virtual void stop(size_t process, int signal) = 0;
    virtual void kill(size_t process) = 0;
    virtual std::optional<Time> announced_failure(size_t process) = 0;

    virtual void notice(Notice notice, const std::vector<size_t>& processes) = 0;
    virtual void attempt_failed(const Failure& cause, std::optional<Duration> restart_in) = 0;
    virtual void finished(const Outcome& outcome) = 0;

    // If it is led, in place of those two.
    virtual void attempt_failing(const Failure& /*so_far*/) {}
    virtual void attempt_over(const std::optional<Failure>& /*cause*/,
                              const std::vector<size_t>& /*succeeded*/) {}
  };

  Supervisor(Policy policy, World& world)
      : policy_(policy),
        world_(world),
        backoff_(policy.backoff),
        attempt_(policy.first_attempt - 1) {}

  void start() { start(attempt_ + 1); }
  void start(int attempt);
  void on_exit(size_t process, const Exit& exit);

  /// The process's descendants have ended too.
  void on_gone(size_t process);
  void on_time();

  /// Ends the job, with `signal` and the grace period; or at once.
  void request_stop(int signal);
  void request_kill();

  /// Stops the attempt, since something that is no process of this node has failed, `at` that time.
  void abandon(Time at);

  /// Fails the attempt, for a stall that is the fault of this process.
  void condemn(size_t process);
  /// The attempt that is running is the last.
  void forbid_restarts() { policy_.max_restarts = 0; }

  /// One more server, which is running already, for this attempt and all later ones.
  void add_server();

  bool is_running() const { return phase_ == Phase::kRunning; }
  bool has_attempt() const { return phase_ != Phase::kBackoff && phase_ != Phase::kFinished; }
  int stop_signal() const { return stop_signal_; }

  /// Whether an attempt that is ending, or has ended, will be followed by another.
  bool may_restart() const;

 private:
  enum class Phase { kRunning, kBlaming, kStopping, kKilling, kBackoff, kFinished };

  bool has_succeeded() const;
  void enter(Phase phase, std::optional<Duration> limit);
  void stop_all(int signal);
  void stop_servers_if_due();
  void kill_all();
  void end_attempt();
  void finish(const std::optional<Failure>& cause);
  void look_for_cause();
  std::vector<size_t> running(size_t among) const;
  std::vector<size_t> remaining() const;

  Policy policy_;
  World& world_;
  Backoff backoff_;
  Phase phase_ = Phase::kBackoff;
  Time deadline_ = Time::max();
  int attempt_;
  int stop_signal_ = 0;
  Time abandoned_for_ = Time::max();
  std::optional<Failure> condemned_;
  Time started_at_;
  Time stopped_at_;
  std::vector<std::optional<Exit>> exits_;
  std::vector<bool> gone_;
};

}  // namespace ddpd
