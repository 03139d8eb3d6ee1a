#pragma once

#include "daemon/job/hook_switch.hpp"
#include "daemon/loop/errands.hpp"
#include "daemon/supervise/supervisor.hpp"

namespace ddpd {

/// One job on the event loop: it gives the Supervisor real processes and a real clock, and tells
/// the log, the run's folder and the metrics what happens.
class Job final : private Supervisor::World {
 public:
  struct Listener {
    /// An attempt has started, or the hook has changed.
    Callback on_change;

    /// The run's files are written, or its disk has been given up on. It may destroy the Job.
    Callback on_end;
  };

  Job(Services& services, JobSetting setting, Listener listener);

  void start(const Address& metrics_address);
  void request_stop(int signal) { supervisor_.request_stop(signal); }
  void request_kill() { supervisor_.request_kill(); }

  /// Passes on a signal that is not meant to stop the job.
  void notify(int signal);

  void switch_hook(Plan plan, std::optional<Duration> timeout, HookSwitch::Done done);

  /// Just before on_end.
  void when_ended(Callback callback) { waiters_.push_back(std::move(callback)); }

  /// With the hook that is in force.
  const JobSpec& spec() const { return setting_.spec; }
  const RunFolder& folder() const { return setting_.folder; }
  const RunRecord& record() const { return record_; }
  spdlog::logger& log() const { return *setting_.log; }
  double seconds() const { return writer_.elapsed(); }

  /// `job "name": 2 workers, hook int8`
  std::string describe() const;

  /// "running", "restarting" or "stopping".
  std::string_view activity() const;

  /// For any thread, and valid after the Job is gone.
  std::function<JobSnapshot()> metrics_source() const;

 private:
  Time now() override { return Clock::now(); }
  void wake_at(Time time) override;
  void launch(int attempt) override;
  void stop(size_t process, int signal) override;
  void kill(size_t process) override;
  std::optional<Time> announced_failure(size_t process) override;
  void notice(Supervisor::Notice notice, const std::vector<size_t>& processes) override;
  void attempt_failed(const Failure& cause, std::optional<Duration> restart_in) override;
  void finished(const Supervisor::Outcome& outcome) override;

  // In job_hooks.cpp.
  std::string obstacle_to(const Plan& plan) const;
  bool has_servers(const Plan& plan);
  void drop_servers_on_trial();
  void take_hook(const Plan& plan);
  void undo_switch_if_at_fault(const Failure& cause);
  void set_plan(const Plan& plan);
  void warn_of_hook() const;

  void on_exit(size_t process, const Exit& exit);
  void renew_standby();
  void start_standby_when_due();
  void end();

  JobSetting setting_;
  Listener listener_;
  std::vector<Callback> waiters_;
  Outbox disk_;  // its own, so that one job's hung disk loses no other's lines
  OutputSinks sinks_;
  RunWriter writer_;
  RunRecord record_;
  std::vector<Member> members_;
  size_t supervised_;  // the members after these are servers on trial
  std::shared_ptr<JobMetrics> metrics_;
  Attempt::Context context_;
  std::unique_ptr<Attempt> attempt_;
  std::unique_ptr<Attempt> standby_;
  Time launched_at_;
  std::optional<Plan> plan_before_switch_;  // that this attempt started with
  uint64_t out_of_memory_kills_ = 0;
  Supervisor supervisor_;
  HookSwitch switch_;
  Errands errands_;
  Timer alarm_;
  Timer save_;
  Timer standby_due_;
  Timer trial_over_;
  Timer disk_patience_;
};

}  // namespace ddpd
