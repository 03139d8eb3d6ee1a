#pragma once

#include "daemon/job/far_switcher.hpp"
#include "daemon/job/stall_watch.hpp"
#include "daemon/loop/errands.hpp"
#include "daemon/supervise/supervisor.hpp"

namespace ddpd {

/// One job on the event loop: it gives the Supervisor real processes and a real clock, and tells
/// the log, the run's folder and the metrics what happens. On several nodes it is one node's part,
/// and follows the Leader's orders.
class Job final : private Supervisor::World {
 public:
  struct Listener {
    /// An attempt has started, or the hook has changed.
    Callback on_change;

    /// The run's files are written, or its disk has been given up on. It may destroy the Job.
    Callback on_end;
  };

  Job(Services& services, JobSetting setting, Listener listener);

  /// Port 0 says that nobody serves its metrics.
  void start(const Address& metrics_address);
  /// On all nodes. `got_it` says that the daemon was sent that signal, as the workers may have
  /// been.
  void request_stop(int signal, bool got_it = false);
  void request_kill();

  /// Stops this node's part alone. The other nodes wait for it to come back, if they may restart.
  void step_out(int signal);

  /// The attempt that is running is the last.
  void forbid_restarts();

  /// Passes on a signal that is not meant to stop the job.
  void notify(int signal);

  void switch_hook(Plan plan, std::optional<Duration> timeout, Switcher::Done done);

  /// Just before on_end.
  void when_ended(Callback callback) { waiters_.push_back(std::move(callback)); }

  /// With the hook that is in force.
  const JobSpec& spec() const { return setting_.spec; }
  const RunFolder& folder() const { return setting_.folder; }
  const Share& share() const { return setting_.share; }
  const RunRecord& record() const { return record_; }
  spdlog::logger& log() const { return *setting_.log; }
  double seconds() const { return writer_.elapsed(); }

  /// `job "name": 2 workers, hook int8`
  std::string describe() const;

  /// "waiting" for other nodes, "running", "restarting" or "stopping".
  std::string_view activity() const;
  /// What the ranks have long been waiting for; empty if nothing.
  std::string stall() const { return stall_watch_ ? stall_watch_->text() : ""; }

  /// For any thread, and valid after the Job is gone.
  std::function<JobSnapshot()> metrics_source() const;

  /// The same, for Prometheus: `metrics.linger` waits for a call of this one.
  std::function<JobSnapshot()> scrape_source() const;

 private:
  // How long after the daemon a keeper may get a signal that SLURM sends to every process.
  static constexpr int32_t kSignalSpreadMs = 300;

  Time now() override { return Clock::now(); }
  void wake_at(Time time) override;
  void launch(int attempt) override;
  void stop(size_t process, int signal) override;
  void kill(size_t process) override;
  std::optional<Time> announced_failure(size_t process) override;
  void notice(Supervisor::Notice notice, const std::vector<size_t>& processes) override;
  void attempt_failed(const Failure& cause, std::optional<Duration> restart_in) override;
  void finished(const Supervisor::Outcome& outcome) override;

  // In job_nodes.cpp.
  void attempt_failing(const Failure& so_far) override;
  void attempt_over(const std::optional<Failure>& cause,
                    const std::vector<size_t>& succeeded) override;
  void join_nodes();
  void on_order(const Json& order);
  void on_start_order(const Json& order);
  void on_verdict(const Json& verdict);
  void pass_on_stop(int signal, bool got_it);
  void go_on_alone();

  // In job_signals.cpp.
  int32_t signal_spread_ms() const;
  void hold_signal(size_t process, int signal);
  void pass_on_held_signals();

  // In job_ending.cpp.
  void finish(int exit_code, int stop_signal, bool blames_process);
  void push_metrics();
  void wind_up();
  void end();

  // In job_hooks.cpp.
  Switcher::World switchers_world();
  std::string obstacle_to(const Plan& plan) const;
  bool has_servers(const Plan& plan);
  void drop_servers_on_trial();
  void take_hook(const Plan& plan);
  bool blames_switch(const Failure& cause) const;
  void restore_hook(const Plan& plan);
  void set_plan(const Plan& plan);
  void warn_of_hook() const;

  void on_exit(size_t process, const Exit& exit);
  void watch_for_stalls();
  void renew_standby();
  void start_standby_when_due();
  void settle_in();
  void add_members(const Plan& plan);
  RootCause root_cause_of(const Failure& failure) const;
  void note_failure(const RootCause& cause, std::optional<Duration> restart_in);
  void clear_attempt();

  JobSetting setting_;
  Listener listener_;
  std::vector<Callback> waiters_;
  Outbox disk_;  // its own, so that one job's hung disk loses no other's lines
  OutputSinks sinks_;
  RunWriter writer_;
  RunRecord record_;
  std::vector<Member> members_;
  size_t supervised_ = 0;  // the members after these are servers on trial
  std::shared_ptr<JobMetrics> metrics_;
  Attempt::Context context_;
  std::unique_ptr<Attempt> attempt_;
  std::unique_ptr<Attempt> standby_;
  std::unique_ptr<StallWatch> stall_watch_;
  std::string fatal_stall_;
  Time launched_at_;
  std::optional<Plan> plan_before_switch_;  // that this attempt started with
  uint64_t out_of_memory_kills_ = 0;
  Supervisor supervisor_;
  Address metrics_address_;
  int32_t signal_patience_ms_ = 0;
  std::set<std::pair<size_t, int>> held_signals_;
  std::optional<std::pair<size_t, Exit>> failed_on_trial_;

  // On several nodes.
  std::unique_ptr<cluster::Membership> membership_;
  std::string first_hook_;
  std::array<Meeting, 2> meetings_;  // of this attempt and the next
  std::string cut_off_;              // why, until it tries to join again
  bool is_stepping_out_ = false;
  bool may_restart_ = true;

  // At its end.
  std::shared_ptr<std::atomic<bool>> is_end_scraped_ = std::make_shared<std::atomic<bool>>();
  Time linger_until_;
  int last_errands_ = 0;

  std::unique_ptr<Switcher> switcher_;
  FarSwitcher* far_switcher_ = nullptr;
  Errands errands_;
  Timer alarm_;
  Timer save_;
  Timer held_signals_due_;
  Timer standby_due_;
  Timer trial_over_;
  Timer winding_up_;
  Timer disk_patience_;
};

}  // namespace ddpd
