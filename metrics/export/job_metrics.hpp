#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "metrics/export/worker_regions.hpp"

namespace ddpd {

struct WorkerSnapshot {
  std::string rank;
  bool up = false;
  Measurements measured;
  StepLog steps;
};

struct JobInfo {
  std::string name;
  std::string hook;
  int world_size = 0;
  std::string slurm_job;
  int restarts = 0;
  int hook_switches = 0;
  bool has_unattached_worker = false;  // a worker ran torch in a Python that had not loaded ddpd
  bool is_stalled = false;
  std::set<std::string> stalled_ranks;
  std::optional<int> exit_code;
  uint64_t console_lines_dropped = 0;
  uint64_t disk_lines_dropped = 0;
};

struct JobSnapshot {
  JobInfo info;
  std::vector<WorkerSnapshot> workers;
};

/// One job's metrics over all its attempts. The event loop updates it, and any thread may take a
/// snapshot; the lock is held for copying alone, never for formatting or sending.
class JobMetrics {
 public:
  explicit JobMetrics(JobInfo info) : info_(std::move(info)) {}

  /// Adds a process with this `rank` label, unless there is a process with that number already.
  void add(size_t process, const std::string& rank);

  void truncate(size_t workers);

  /// Gives a worker the region for its next attempt, and keeps the counts of the last one.
  void set_region(size_t worker, std::unique_ptr<WorkerRegions> regions);
  void set_down(size_t worker);

  /// Keeps the counts of a worker whose processes are all gone, and frees its region.
  void retire(size_t worker) { set_region(worker, nullptr); }

  /// Includes those of the ranks that the worker has spawned.
  WorkerFlags flags(size_t worker) const;
  /// The worker's measurements without those of earlier attempts.
  Measurements of_this_attempt(size_t worker);
  /// Reads the worker's latest steps, and returns its progress; nullopt if it is not running.
  std::optional<ProgressSample> poll_progress(size_t worker);
  /// The same for each rank that the worker has spawned in this attempt.
  std::map<int, std::optional<ProgressSample>> poll_spawned(size_t worker);
  void ask_for_stacks();
  /// Returns the first worker's step count.
  uint64_t steps();

  template <typename Change>
  void update(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change(info_);
  }

  /// A worker that has spawned ranks is replaced by them. The first of them gets its series.
  JobSnapshot snapshot();

 private:
  struct Worker {
    /// Calls visit(accumulated, reader) for each of its present regions.
    template <typename Visit>
    void for_each_region(const Visit& visit);

    // These have all steps so far, and the measurements of earlier attempts.
    WorkerSnapshot accumulated;
    std::map<int, WorkerSnapshot> spawned;
    std::unique_ptr<WorkerRegions> regions;
  };

  mutable std::mutex mutex_;
  JobInfo info_;
  std::vector<Worker> workers_;
};

}  // namespace ddpd
