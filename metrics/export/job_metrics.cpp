#include "metrics/export/job_metrics.hpp"

namespace ddpd {

void JobMetrics::add(size_t process, const std::string& rank) {
  const std::scoped_lock lock(mutex_);
  if (process >= workers_.size()) workers_.push_back({{rank}});
}

void JobMetrics::truncate(size_t workers) {
  const std::scoped_lock lock(mutex_);
  workers_.resize(workers);
}

template <typename Visit>
void JobMetrics::Worker::for_each_region(const Visit& visit) {
  if (!regions) return;
  visit(accumulated, regions->own());
  for (auto& [rank, one] : regions->spawned()) {
    if (spawned.size() < region::kMaxSpawnedRanks || spawned.contains(rank))
      visit(spawned.try_emplace(rank, std::to_string(rank)).first->second, one.reader());
  }
}

void JobMetrics::set_region(size_t worker, std::unique_ptr<WorkerRegions> regions) {
  const std::scoped_lock lock(mutex_);
  Worker& entry = workers_.at(worker);
  entry.for_each_region([](WorkerSnapshot& accumulated, RegionReader& reader) {
    accumulated.measured += reader.read();
    reader.read_steps(accumulated.steps);
  });
  entry.accumulated.up = regions != nullptr;
  entry.regions = std::move(regions);
}

void JobMetrics::set_down(size_t worker) {
  const std::scoped_lock lock(mutex_);
  workers_.at(worker).accumulated.up = false;
}

std::optional<ProgressSample> JobMetrics::poll_progress(size_t worker) {
  const std::scoped_lock lock(mutex_);
  Worker& entry = workers_.at(worker);
  if (!entry.regions || !entry.accumulated.up) return std::nullopt;
  entry.for_each_region([](WorkerSnapshot& accumulated, RegionReader& reader) {
    reader.read_steps(accumulated.steps);
  });
  return entry.regions->own().sample();
}

std::map<int, std::optional<ProgressSample>> JobMetrics::poll_spawned(size_t worker) {
  const std::scoped_lock lock(mutex_);
  std::map<int, std::optional<ProgressSample>> samples;
  if (const auto& regions = workers_.at(worker).regions) {
    for (auto& [rank, one] : regions->spawned())
      samples[rank] = one.is_up() ? std::optional(one.reader().sample()) : std::nullopt;
  }
  return samples;
}

void JobMetrics::ask_for_stacks() {
  const std::scoped_lock lock(mutex_);
  for (Worker& worker : workers_)
    worker.for_each_region(
        [](WorkerSnapshot& /*accumulated*/, RegionReader& reader) { reader.ask_for_stacks(); });
}

uint64_t JobMetrics::steps() {
  const std::scoped_lock lock(mutex_);
  if (workers_.empty()) return 0;
  const Worker& first = workers_.front();
  return (first.spawned.empty() ? first.accumulated : first.spawned.begin()->second).steps.end();
}

WorkerFlags JobMetrics::flags(size_t worker) const {
  const std::scoped_lock lock(mutex_);
  const auto& regions = workers_.at(worker).regions;
  if (!regions) return {};
  WorkerFlags all = regions->own().flags();
  for (auto& [rank, one] : regions->spawned()) {
    const WorkerFlags flags = one.reader().flags();
    all = {.milestones = all.milestones | flags.milestones,
           .has_stepped = all.has_stepped || flags.has_stepped,
           .failed_ns = all.failed_ns != 0 ? all.failed_ns : flags.failed_ns,
           .has_spawned_ranks = true};
  }
  return all;
}

Measurements JobMetrics::of_this_attempt(size_t worker) {
  const std::scoped_lock lock(mutex_);
  const auto& regions = workers_.at(worker).regions;
  return regions ? regions->own().read() : Measurements();
}

JobSnapshot JobMetrics::snapshot() {
  JobSnapshot result;
  for (size_t i = 0;; ++i) {
    const std::scoped_lock lock(mutex_);
    if (i >= workers_.size()) {
      result.info = info_;
      return result;
    }
    Worker& worker = workers_[i];
    std::map<const WorkerSnapshot*, Measurements> present;
    worker.for_each_region([&](WorkerSnapshot& accumulated, RegionReader& reader) {
      reader.read_steps(accumulated.steps);
      present[&accumulated] = reader.read();
    });
    const auto copy_of = [&](const WorkerSnapshot& accumulated) {
      WorkerSnapshot copy = accumulated;
      copy.measured += present[&accumulated];
      return copy;
    };
    WorkerSnapshot own = copy_of(worker.accumulated);
    for (const auto& [rank, accumulated] : worker.spawned) {
      WorkerSnapshot& copy = result.workers.emplace_back(copy_of(accumulated));
      copy.up = worker.regions && worker.regions->spawned().contains(rank) &&
                worker.regions->spawned().at(rank).is_up();
      if (rank == worker.spawned.begin()->first) copy.measured = own.measured += copy.measured;
    }
    if (worker.spawned.empty()) result.workers.push_back(std::move(own));
  }
}

}  // namespace ddpd
