#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "metrics/export/region_reader.hpp"

namespace ddpd {

struct WorkerSnapshot {
  std::string rank;
  bool up = false;
  Measurements measured;
  StepLog steps;
};

struct JobFacts {
  std::string name;
  std::string hook;
  int world_size = 0;
  std::string slurm_job;
  int restarts = 0;
  int hook_switches = 0;
  bool is_stalled = false;
  std::set<std::string> stalled_ranks;
  std::optional<int> exit_code;
  uint64_t console_lines_dropped = 0;
  uint64_t disk_lines_dropped = 0;
};

struct JobSnapshot {
  JobFacts facts;
  std::vector<WorkerSnapshot> workers;
};

/// One job's metrics over all its attempts. The event loop updates it, and any thread may take a
/// snapshot; the lock is held for copying alone, never for formatting or sending.
class JobMetrics {
 public:
  explicit JobMetrics(JobFacts facts) : facts_(std::move(facts)) {}

  /// One more process, with this `rank` label.
  void add(const std::string& rank);

  void keep_only(size_t workers);

  /// Gives a worker the region for its next attempt, and keeps the counts of the last one.
  void begin(size_t worker, std::unique_ptr<RegionReader> region);
  void set_down(size_t worker);

  /// Keeps the counts of a worker whose processes are all gone, and frees its region.
  void retire(size_t worker) { begin(worker, nullptr); }

  Pulse pulse(size_t worker) const;
  /// None unless its process is running. It also takes in the worker's latest steps.
  std::optional<Stance> watch(size_t worker);
  void ask_for_stacks();
  /// Of the first worker.
  uint64_t steps();

  template <typename Change>
  void update(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change(facts_);
  }

  JobSnapshot snapshot();

 private:
  struct Worker {
    WorkerSnapshot earlier;
    std::unique_ptr<RegionReader> region;
  };

  mutable std::mutex mutex_;
  JobFacts facts_;
  std::vector<Worker> workers_;
};

}  // namespace ddpd
