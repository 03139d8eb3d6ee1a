#pragma once

#include "daemon/loop/errands.hpp"
#include "daemon/service/entry.hpp"
#include "daemon/service/state_lock.hpp"
#include "metrics/export/job_directory.hpp"

namespace ddpd {

/// The jobs that a service has accepted: in memory, and each in a file that outlasts a crash.
class Ledger {
 public:
  /// Reads the files, which blocks. Throws UsageError.
  Ledger(EventLoop& loop, const std::filesystem::path& state_dir, JobDirectory& metrics);

  /// At the end. It waits for the writes, unless they hang.
  void flush();

  /// By id, which is the order of their acceptance.
  std::map<uint64_t, Entry>& entries() { return entries_; }

  /// The last that `matches`, or null.
  Entry* last(const std::function<bool(const Entry&)>& matches);

  /// Whether a job's file of that age may be one whose entry was damaged.
  bool may_have_lost(std::filesystem::file_time_type modified) const {
    return modified < damage_found_at_;
  }

  /// Gives it an id. It is not saved yet.
  Entry& add(Entry entry);

  /// Tries again until it works. Then `when_saved` is called, if the entry is still there.
  void save(const Entry& entry, Callback when_saved = {});
  void save_once(const Entry& entry, Errands::Done done);

  void forget(uint64_t id);

 private:
  void load();
  void retry();
  std::filesystem::path file_of(uint64_t id) const {
    return folder_ / (std::to_string(id) + ".json");
  }

  std::filesystem::path folder_;
  JobDirectory& metrics_;
  std::map<uint64_t, Entry> entries_;
  uint64_t last_id_ = 0;
  std::filesystem::file_time_type damage_found_at_ = std::filesystem::file_time_type::min();
  std::map<uint64_t, Callback> unsaved_;
  bool is_failing_ = false;
  Outbox disk_;
  Errands errands_;
  Timer retry_;
};

}  // namespace ddpd
