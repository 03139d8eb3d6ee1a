#pragma once

#include <functional>

#include "metrics/export/job_metrics.hpp"
#include "metrics/export/scrape.hpp"

namespace ddpd {

/// What a scrape shows: the daemon's own facts, and its jobs by name. Thread-safe.
class JobDirectory {
 public:
  using Source = std::function<JobSnapshot()>;

  void put(const std::string& name, Source source) {
    const std::scoped_lock lock(mutex_);
    sources_[name] = std::move(source);
  }

  void remove(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    sources_.erase(name);
  }

  template <typename Change>
  void update(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change(daemon_);
  }

  /// Scrapes take turns, so that many at once need no more memory than one.
  std::string scrape() {
    const std::scoped_lock turn(scraping_);
    std::vector<JobSnapshot> jobs;
    const auto [sources, daemon] = copy();
    jobs.reserve(sources.size());
    for (const auto& [name, source] : sources) jobs.push_back(source());
    return render_metrics(jobs, daemon);
  }

 private:
  std::pair<std::map<std::string, Source>, DaemonFacts> copy() {
    const std::scoped_lock lock(mutex_);
    return {sources_, daemon_};
  }

  std::mutex scraping_;
  std::mutex mutex_;
  std::map<std::string, Source> sources_;
  DaemonFacts daemon_;
};

}  // namespace ddpd
