#include "daemon/service/pruner.hpp"

#include <spdlog/spdlog.h>

#include "common/text.hpp"
#include "daemon/setting/run_folder.hpp"

namespace ddpd {

Pruner::Pruner(EventLoop& loop, const DaemonSpec& spec, Ledger& ledger, JobDirectory& metrics,
               Callback on_forgotten)
    : spec_(spec),
      ledger_(ledger),
      metrics_(metrics),
      on_forgotten_(std::move(on_forgotten)),
      errands_(loop),
      timer_(loop, [this] { sweep(); }) {}

void Pruner::job_ended(const std::string& name) {
  ended_at_[name] = Clock::now();
  sweep();
}

void Pruner::sweep() {
  Duration next = std::chrono::minutes(10);  // the calendar's clock can jump
  std::erase_if(ended_at_, [&](const auto& job) {
    const Duration left = job.second + spec_.expire_after - Clock::now();
    if (left > Duration()) {
      next = std::min(next, left);
      return false;
    }
    metrics_.remove(job.first);
    return true;
  });

  std::vector<const Entry*> newest_first;
  for (const auto& [id, entry] : ledger_.entries()) {
    if (entry.has_ended() && !(entry.run.empty() && stands_for_its_file(entry)))
      newest_first.push_back(&entry);
  }
  std::ranges::sort(newest_first, std::greater(), &Entry::ended_at);
  std::vector<uint64_t> due;
  for (int place = 0; const Entry* entry : newest_first) {
    const double left = entry->ended_at + in_seconds(spec_.retention.max_age) - unix_seconds();
    if (place++ >= spec_.retention.max_runs || left <= 0) {
      due.push_back(entry->id);
    } else if (left < in_seconds(next)) {
      next = from_seconds(left);
    }
  }
  timer_.once(next);
  if (!due.empty() && !is_pruning_) prune(due);
}

bool Pruner::stands_for_its_file(const Entry& entry) {
  const std::string& name = entry.file.name;
  return !name.empty() && (!job_files_ || job_files_->contains(name)) &&
         ledger_.last([&](const Entry& other) { return other.file.name == name; }) == &entry;
}

void Pruner::prune(const std::vector<uint64_t>& ids) {
  std::vector<RunFolder> folders;
  for (const uint64_t id : ids) {
    if (RunFolder folder = ledger_.entries().at(id).folder()) folders.push_back(std::move(folder));
  }
  const auto remove_folders = [folders] {
    for (const RunFolder& folder : folders) {
      try {
        folder.remove();
      } catch (const std::system_error& error) {
        spdlog::warn("cannot prune an old run: {}", printable(error.what()));
      }
    }
  };
  is_pruning_ = true;
  errands_.run(remove_folders, [this, ids](const std::string& error) {
    is_pruning_ = false;
    if (!error.empty()) return;
    for (const uint64_t id : ids) {
      Entry& entry = ledger_.entries().at(id);
      entry.run.clear();
      stands_for_its_file(entry) ? ledger_.save(entry) : ledger_.forget(id);
    }
    on_forgotten_();
    sweep();
  });
}

}  // namespace ddpd
