#include "metrics/export/job_metrics.hpp"

namespace ddpd {

void JobMetrics::add(const std::string& rank) {
  const std::scoped_lock lock(mutex_);
  workers_.push_back({{rank}});
}

void JobMetrics::keep_only(size_t workers) {
  const std::scoped_lock lock(mutex_);
  workers_.resize(workers);
}

void JobMetrics::begin(size_t worker, std::unique_ptr<RegionReader> region) {
  const std::scoped_lock lock(mutex_);
  Worker& entry = workers_.at(worker);
  if (entry.region) {
    entry.earlier.measured += entry.region->read();
    entry.region->read_steps(entry.earlier.steps);
  }
  entry.earlier.up = region != nullptr;
  entry.region = std::move(region);
}

void JobMetrics::set_down(size_t worker) {
  const std::scoped_lock lock(mutex_);
  workers_.at(worker).earlier.up = false;
}

std::optional<Stance> JobMetrics::watch(size_t worker) {
  const std::scoped_lock lock(mutex_);
  Worker& entry = workers_.at(worker);
  if (!entry.region || !entry.earlier.up) return std::nullopt;
  entry.region->read_steps(entry.earlier.steps);
  return entry.region->stance();
}

void JobMetrics::ask_for_stacks() {
  const std::scoped_lock lock(mutex_);
  for (const Worker& worker : workers_) {
    if (worker.region) worker.region->ask_for_stacks();
  }
}

uint64_t JobMetrics::steps() {
  const std::scoped_lock lock(mutex_);
  return workers_.empty() ? 0 : workers_.front().earlier.steps.end();
}

Pulse JobMetrics::pulse(size_t worker) const {
  const std::scoped_lock lock(mutex_);
  const auto& region = workers_.at(worker).region;
  return region ? region->pulse() : Pulse{};
}

JobSnapshot JobMetrics::snapshot() {
  JobSnapshot result;
  for (size_t i = 0;; ++i) {
    const std::scoped_lock lock(mutex_);
    if (i >= workers_.size()) {
      result.facts = facts_;
      return result;
    }
    if (workers_[i].region) workers_[i].region->read_steps(workers_[i].earlier.steps);
    WorkerSnapshot& copy = result.workers.emplace_back(workers_[i].earlier);
    if (workers_[i].region) copy.measured += workers_[i].region->read();
  }
}

}  // namespace ddpd
