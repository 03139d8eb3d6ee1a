#pragma once

#include <functional>

#include "metrics/export/job_metrics.hpp"
#include "metrics/export/scrape.hpp"

namespace ddpd {

/// The jobs that a scrape shows, by name. Thread-safe.
class JobDirectory {
 public:
  using Source = std::function<JobSnapshot()>;

  void put(const std::string& name, Source source) {
    const std::scoped_lock lock(mutex_);
    sources_[name] = std::move(source);
  }

  /// Scrapes take turns, so that many at once need no more memory than one.
  std::string scrape() {
    const std::scoped_lock turn(scraping_);
    std::vector<JobSnapshot> jobs;
    for (const auto& [name, source] : sources()) jobs.push_back(source());
    return render_metrics(jobs);
  }

 private:
  std::map<std::string, Source> sources() {
    const std::scoped_lock lock(mutex_);
    return sources_;
  }

  std::mutex scraping_;
  std::mutex mutex_;
  std::map<std::string, Source> sources_;
};

}  // namespace ddpd
