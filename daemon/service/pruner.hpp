#pragma once

#include <set>

#include "config/daemon_spec.hpp"
#include "daemon/service/ledger.hpp"

namespace ddpd {

/// Clears away what finished jobs leave: first their series, and later their runs and entries.
class Pruner {
 public:
  /// `spec` may change.
  Pruner(EventLoop& loop, const DaemonSpec& spec, Ledger& ledger, JobDirectory& metrics,
         Callback on_forgotten);

  /// The entry of a file that is still in the jobs folder is kept, or its job would run again.
  void set_job_files(std::optional<std::set<std::string>> names) { job_files_ = std::move(names); }

  void job_started(const std::string& name) { ended_at_.erase(name); }
  void job_ended(const std::string& name);

  /// Does what is due. It is also called when it is time.
  void sweep();

 private:
  bool stands_for_its_file(const Entry& entry);
  void prune(const std::vector<uint64_t>& ids);

  const DaemonSpec& spec_;
  Ledger& ledger_;
  JobDirectory& metrics_;
  Callback on_forgotten_;
  std::optional<std::set<std::string>> job_files_;
  std::map<std::string, Time> ended_at_;  // of jobs whose series are still shown
  bool is_pruning_ = false;
  Errands errands_;
  Timer timer_;
};

}  // namespace ddpd
