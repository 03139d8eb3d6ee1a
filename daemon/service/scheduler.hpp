#pragma once

#include "daemon/job/job.hpp"
#include "daemon/service/pruner.hpp"
#include "daemon/service/slots.hpp"

namespace ddpd {

/// Runs the Ledger's jobs in the order of their acceptance, as slots come free.
///
/// A job's first attempt starts only once the ledger says so on disk. So after a crash no job runs
/// more often than its restarts allow.
class Scheduler {
 public:
  struct World {
    Services& services;
    const DaemonSpec& spec;  // may change
    Ledger& ledger;
    Pruner& pruner;
    JobDirectory& metrics;
    Address metrics_address;
    Callback on_change;  // of any job's state
  };

  /// Settles what was running when the last service ended, which blocks.
  explicit Scheduler(World world);

  /// Why a job could never start; empty if it could.
  std::string why_never(const Need& need) const { return slots_.why_never(need); }

  /// Takes the slots that the World's `spec` has now.
  void reconfigure() { slots_.configure(world_.spec.slots); }

  /// Starts what fits.
  void schedule();

  /// Keeps a new entry from starting, until it is known to be on disk.
  void hold(uint64_t id, bool held);

  bool is_waiting(const Entry& entry) const {
    return entry.state == JobState::kQueued && !started_.contains(entry.id);
  }

  /// Null unless it has been started, and has not ended.
  Job* job_of(uint64_t id) const;
  void for_each_job(const std::function<void(Job&)>& use) const;

  /// Ends an entry that has no Job.
  void cancel(Entry& entry);

  /// Stops all jobs, in a way that lets the next service resume them, and starts no more.
  void shut_down(int signal);
  bool is_shutting_down() const { return is_shutting_down_; }
  bool is_idle() const { return started_.empty(); }

 private:
  void recover(Entry& entry);
  void prepare(Entry& entry);
  void take_back(Entry& entry);
  void postpone(Entry& entry, const std::string& why);
  void launch(Entry& entry, JobSetting setting);
  void on_job_change(Entry& entry);
  void on_job_end(Entry& entry);
  void settle(Entry& entry, JobState how, const std::string& why);
  void release(uint64_t id);

  World world_;
  Slots slots_;
  std::set<uint64_t> held_;
  std::set<uint64_t> postponed_;
  std::map<uint64_t, std::unique_ptr<Job>> started_;  // null while it is being prepared
  bool is_shutting_down_ = false;
  Errands errands_;
  Timer retry_;
};

}  // namespace ddpd
