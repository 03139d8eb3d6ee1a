#pragma once

#include "daemon/job/run_writer.hpp"
#include "daemon/job/services.hpp"
#include "daemon/launch/kept_process.hpp"
#include "daemon/launch/reserved_port.hpp"
#include "daemon/launch/worker_launch.hpp"
#include "daemon/supervise/supervisor.hpp"

namespace ddpd {

/// One job on the event loop: it gives the Supervisor real processes and a real clock, and tells
/// the log, the run's folder and the metrics what happens.
class Job final : private Supervisor::World {
 public:
  using OnEnd = std::function<void(const RunRecord&)>;

  /// `on_end` must not destroy the Job.
  Job(Services& services, JobSpec spec, RunFolder folder, OnEnd on_end);

  void start(const Address& metrics_address);
  void request_stop(int signal) { supervisor_.request_stop(signal); }
  void request_kill() { supervisor_.request_kill(); }

  /// Passes on a signal that is not meant to stop the job.
  void notify(int signal);

  /// For any thread, and valid after the Job is gone.
  std::function<JobSnapshot()> metrics_source() const;

 private:
  struct Process {
    std::unique_ptr<WorkerOutput> output;
    std::unique_ptr<KeptProcess> kept;
    std::unique_ptr<Timer> failed_start;
    std::vector<std::string> last_lines;
  };

  Time now() override { return Clock::now(); }
  void wake_at(Time time) override;
  void launch(int attempt) override;
  void stop(size_t process, int signal) override;
  void kill(size_t process) override;
  std::optional<Time> announced_failure(size_t process) override;
  void notice(Supervisor::Notice notice, const std::vector<size_t>& processes) override;
  void attempt_failed(const Failure& cause, std::optional<Duration> restart_in) override;
  void finished(const Supervisor::Outcome& outcome) override;

  void launch_process(size_t process);
  void on_exit(size_t process, int wait_status, Time at);
  void on_gone(size_t process);

  Services& services_;
  JobSpec spec_;
  RunFolder folder_;
  OnEnd on_end_;
  OutputSinks sinks_;
  RunWriter writer_;
  RunRecord record_;
  std::vector<Member> members_;
  std::shared_ptr<JobMetrics> metrics_;
  AttemptFacts facts_;
  std::unique_ptr<std::array<ReservedPort, 2>> ports_;  // for the workers' store and the servers'
  std::vector<Process> processes_;
  uint64_t out_of_memory_kills_ = 0;
  Supervisor supervisor_;
  Timer alarm_;
  Timer save_;
};

}  // namespace ddpd
