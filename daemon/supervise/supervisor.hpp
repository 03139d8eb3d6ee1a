#pragma once

#include "daemon/supervise/blame.hpp"

namespace ddpd {

/// Sees one node's processes through an attempt: it stops them all when one fails, kills those that
/// do not stop, and finds the one at fault. The Coordinator decides whether another attempt
/// follows.
///
/// Unless the whole job is being stopped, workers that call ddpd.keep() first hand their state
/// over.
///
/// It does no I/O and reads no clock of its own. Processes are numbered from 0, workers first and
/// then parameter servers. An attempt is over when its workers are gone; its servers are left
/// running, since other nodes may still use them.
class Supervisor {
 public:
  // A Python with torch can take several seconds from closing its connections to exiting.
  static constexpr Duration kBlameWindow = std::chrono::seconds(8);
  static constexpr Duration kHandoverTimeout = std::chrono::seconds(60);  // or a longer stop_grace
  static constexpr Duration kKillTimeout = std::chrono::seconds(10);
  // A further wait before a restart. A process that is stuck in a GPU's driver still holds the GPU.
  static constexpr Duration kReleaseTimeout = std::chrono::minutes(5);
  static constexpr Duration kEarlyExitWarning = std::chrono::seconds(60);

  /// What the user should be told about some processes.
  enum class Notice {
    kFailed,        // the others are being stopped
    kStillRunning,  // long after another worker exited with code 0
    kSlowHandover,  // they are being stopped without it
    kIgnoredStop,   // they are being killed
    kSlowToDie,     // the restart waits for them
    kSurvivedKill,  // they are given up on
  };

  /// The clock and the processes. No method may call back into the Supervisor.
  class Env {
   public:
    virtual ~Env() = default;
    virtual Time now() = 0;
    /// Schedules on_time(), in place of any earlier request. Time::max() is never.
    virtual void wake_at(Time time) = 0;
    /// Returns false if the worker keeps no state. Otherwise on_handed_over() or on_exit() follows.
    virtual bool ask_for_handover(size_t worker) = 0;
    virtual void stop(size_t process, int signal) = 0;
    virtual void kill(size_t process) = 0;
    /// When a running process said that it was failing, if it has, and not because of a peer.
    virtual std::optional<Time> announced_failure(size_t process) = 0;
    virtual void notice(Notice notice, const std::vector<size_t>& processes) = 0;
  };

  class Listener {
   public:
    virtual ~Listener() = default;
    /// A process has failed. A later call, or on_attempt_over(), may blame another.
    virtual void on_failure(const Failure& failure) = 0;
    /// `succeeded` are the workers that exited with code 0 before anything stopped them.
    virtual void on_attempt_over(const std::optional<Failure>& cause,
                                 const std::vector<size_t>& succeeded) = 0;
  };

  Supervisor(size_t workers, Duration stop_grace, Env& env, Listener& listener)
      : workers_(workers), stop_grace_(stop_grace), env_(env), listener_(listener) {}

  /// Begins an attempt. Each worker must later have its on_exit() and on_gone(), even one that
  /// could not be started.
  void start(bool may_restart);
  void on_exit(size_t process, const Exit& exit);
  /// The process's descendants have ended too.
  void on_gone(size_t process);
  /// The worker has handed its state over, or is not going to.
  void on_handed_over(size_t worker);
  void on_time();

  /// Stops the workers with `signal`. SIGKILL also cuts short a stop that is under way. If the
  /// `job_goes_on` without this node, they hand over first, and so do not wait to save a checkpoint
  /// with the others.
  void request_stop(int signal, bool job_goes_on = false);
  /// Stops the attempt for a failure outside this node, which happened at `failed_at`.
  void abort(Time failed_at);
  /// Fails the attempt, and blames a process that has kept the others waiting.
  void fail_for_stall(size_t process);

  bool is_running() const { return phase_ == Phase::kRunning; }
  bool is_idle() const { return phase_ == Phase::kIdle; }
  /// Whether the attempt has had no failure and no stop, though its workers may have finished.
  bool is_healthy() const {
    return !has_failed_ && remote_failure_at_ == Time::max() && stop_signal_ == 0;
  }
  /// The signal of the first request_stop(), or 0.
  int stop_signal() const { return stop_signal_; }

 private:
  // In kBlaming a process has failed, but it may be the victim of one that is still exiting.
  enum class Phase {
    kIdle,
    kRunning,
    kBlaming,
    kHandingOver,
    kStopping,
    kKilling,
    kAwaitingRelease
  };

  void enter(Phase phase, std::optional<Duration> timeout);
  void stop_if_cause_is_clear();
  void stop_all(int signal, bool hands_over);
  void signal_all();
  void kill_all();
  void end_attempt();
  std::vector<size_t> running_workers() const;

  size_t workers_;
  Duration stop_grace_;
  Env& env_;
  Listener& listener_;
  Phase phase_ = Phase::kIdle;
  Time deadline_ = Time::max();
  int stop_signal_ = 0;

  // Of the current attempt.
  std::vector<std::optional<Exit>> exits_;
  std::vector<size_t> not_gone_;
  std::vector<size_t> handing_over_;
  int signal_ = 0;  // with which the workers are being stopped
  std::optional<Failure> stalled_;
  bool may_restart_ = false;
  bool has_failed_ = false;
  Time remote_failure_at_ = Time::max();
  Time stopped_at_;
};

}  // namespace ddpd
