#include "metrics/export/job_metrics.hpp"

namespace ddpd {

JobMetrics::JobMetrics(JobFacts facts, const std::vector<std::string>& ranks)
    : facts_(std::move(facts)) {
  for (const std::string& rank : ranks) workers_.push_back({{rank}});
}

void JobMetrics::begin(size_t worker, std::unique_ptr<RegionReader> region) {
  const std::scoped_lock lock(mutex_);
  Worker& entry = workers_.at(worker);
  if (entry.region) entry.earlier.measured += entry.region->read();
  entry.earlier.up = region != nullptr;
  entry.region = std::move(region);
}

void JobMetrics::set_down(size_t worker) {
  const std::scoped_lock lock(mutex_);
  workers_.at(worker).earlier.up = false;
}

uint64_t JobMetrics::failed_ns(size_t worker) const {
  const std::scoped_lock lock(mutex_);
  const auto& region = workers_.at(worker).region;
  return region ? region->failed_ns() : 0;
}

JobSnapshot JobMetrics::snapshot() {
  JobSnapshot result;
  result.workers.reserve(workers_.size());
  for (Worker& worker : workers_) {
    const std::scoped_lock lock(mutex_);
    WorkerSnapshot& copy = result.workers.emplace_back(worker.earlier);
    if (worker.region) copy.measured += worker.region->read();
  }
  const std::scoped_lock lock(mutex_);
  result.facts = facts_;
  return result;
}

}  // namespace ddpd
