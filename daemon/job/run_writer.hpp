#pragma once

#include <atomic>

#include "daemon/launch/janitor.hpp"
#include "daemon/output/worker_output.hpp"
#include "daemon/report/run_record.hpp"
#include "daemon/setting/setting.hpp"
#include "daemon/stalls/stall.hpp"

namespace ddpd {

/// Keeps the files in a run's node folder up to date, through the disk's Outbox. It writes nothing
/// before job_started(), by when the setting must have its folder.
class RunWriter {
 public:
  RunWriter(const JobSetting& setting, const OutputSinks& sinks, Janitor& janitor);
  RunWriter(const RunWriter&) = delete;
  RunWriter& operator=(const RunWriter&) = delete;
  ~RunWriter();

  // One line of events.jsonl each.
  void job_started(const RunRecord& run, const std::string& host);
  void attempt_started(int attempt, uint64_t steps);
  void process_started(const std::string& rank, int pid);
  void process_exited(const std::string& rank, int exit_code);
  void attempt_failed(const RootCause& cause);
  void hook_switched(const Plan& plan, uint64_t steps);
  void stall_started(const Stall& stall);
  void stall_ended();
  void job_ended(const RunRecord& run);

  /// Writes targets.json, and its like in the discovery folder. They are there until
  /// withdraw_target() or the daemon's death.
  void publish_target(const Address& address, const std::string& host);
  void withdraw_target();

  /// Writes metrics.prom and measurements.json from a snapshot that is taken when the disk is
  /// ready. The second also has what was measured before the job was resumed.
  void save_metrics(std::function<JobSnapshot()> snapshot);

  double elapsed() const { return in_seconds(Clock::now() - started_); }

 private:
  struct Event;
  uint64_t earlier_steps() const { return earlier_->empty() ? 0 : earlier_->front().steps.end(); }
  void write(const Event& event);
  void attempt(std::function<void()> write);

  const JobSetting& setting_;
  const OutputSinks& sinks_;
  Janitor& janitor_;
  std::optional<LineFile> events_;
  std::vector<std::filesystem::path> targets_;
  std::shared_ptr<std::atomic<bool>> are_targets_gone_ = std::make_shared<std::atomic<bool>>();
  Time started_;
  std::shared_ptr<const std::vector<WorkerSnapshot>> earlier_;
  std::shared_ptr<bool> warned_ = std::make_shared<bool>();  // belongs to the disk's thread
};

}  // namespace ddpd
