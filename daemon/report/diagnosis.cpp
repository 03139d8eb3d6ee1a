#include "daemon/report/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "config/values.hpp"

namespace ddpd {
namespace {

// A straggler is busy for a tenth longer than a typical rank, beyond doubt, and that matters.
constexpr double kLeastExcess = 0.1;
constexpr double kLeastStandardErrors = 4;
constexpr double kLeastShareOfStep = 0.02;

using Logs = std::map<int, StepLog>;

Logs logs_of(const RunRecord& run) {
  Logs logs;
  uint64_t stride = 1;
  for (const WorkerSnapshot& worker : run.workers) {
    const auto rank = config::parse_integer(worker.rank);
    if (!rank || worker.steps.end() == 0) continue;
    logs[static_cast<int>(*rank)] = worker.steps;
    stride = std::max(stride, worker.steps.stride());
  }
  for (auto& [rank, log] : logs) log.coarsen(stride);
  return logs;
}

struct Estimate {
  double mean = 0;
  double error = 0;
  size_t count = 0;
};

// The tenths at either end count as their neighbours do, so that warming up and an occasional
// checkpoint make no straggler.
Estimate winsorized(std::vector<double> values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  const size_t cut = (values.size() + 5) / 10;
  const double low = values[cut];
  const double high = values[values.size() - 1 - cut];
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  double squares = 0;
  for (double& value : values) sum += value = std::clamp(value, low, high);
  for (const double value : values) squares += std::pow(value - (sum / count), 2);
  return {sum / count, std::sqrt(squares) / (count - (2 * static_cast<double>(cut))),
          values.size()};
}

// Block by block, which takes out whatever has slowed all ranks at once.
template <typename Measure>
Estimate excess_of(const StepLog& log, const StepLog& typical, const Measure& measure) {
  std::vector<double> differences;
  for (size_t i = 0; i < std::min(log.blocks().size(), typical.blocks().size()); ++i) {
    if (log.blocks()[i].count > 0 && typical.blocks()[i].count > 0)
      differences.push_back(measure(log.blocks()[i]) - measure(typical.blocks()[i]));
  }
  return winsorized(std::move(differences));
}

template <typename Measure>
double usual(const StepLog& log, const Measure& measure) {
  std::vector<double> times;
  for (const Steps& block : log.blocks()) {
    if (block.count > 0) times.push_back(measure(block));
  }
  return winsorized(std::move(times)).mean;
}

Breakdown::Part phase_at_fault(const StepLog& log, const StepLog& typical) {
  return std::ranges::max(
      {Breakdown::kForward, Breakdown::kBackward, Breakdown::kRest}, {}, [&](Breakdown::Part part) {
        return excess_of(
                   log, typical,
                   [part](const Steps& steps) { return Breakdown::of(steps, 0).seconds[part]; })
            .mean;
      });
}

void find_stragglers(const Logs& logs, Diagnosis& diagnosis) {
  std::vector<std::pair<double, int>> by_time;
  for (const auto& [rank, log] : logs) {
    if (log.blocks().size() >= Diagnosis::kFewestSteps)
      by_time.emplace_back(usual(log, std::mem_fn(&Steps::busy)), rank);
  }
  diagnosis.could_compare = by_time.size() > 1;
  if (!diagnosis.could_compare) return;
  std::ranges::sort(by_time);
  const auto [busy, typical_rank] = by_time[(by_time.size() - 1) / 2];
  const StepLog& typical = logs.at(typical_rank);
  const double step = usual(typical, [](const Steps& steps) { return steps.mean(region::kWhole); });
  for (const auto& [rank, log] : logs) {
    const Estimate excess = excess_of(log, typical, std::mem_fn(&Steps::busy));
    if (excess.count >= Diagnosis::kFewestSteps &&
        excess.mean > std::max({kLeastExcess * busy, kLeastStandardErrors * excess.error,
                                kLeastShareOfStep * step}))
      diagnosis.stragglers.push_back(
          {rank, phase_at_fault(log, typical), excess.mean, excess.mean / std::max(busy, 1e-9)});
  }
  std::ranges::sort(diagnosis.stragglers, std::greater(), &Straggler::excess);
}

}  // namespace

Breakdown Breakdown::of(const Steps& steps, double least_wait) {
  const double transfer = std::min(least_wait, steps.waiting());
  return {{steps.mean(region::kForward), steps.mean(region::kBackward), steps.rest(), transfer,
           steps.waiting() - transfer}};
}

double Breakdown::whole() const { return std::accumulate(seconds.begin(), seconds.end(), 0.0); }

Diagnosis::Diagnosis(const RunRecord& run) {
  const Logs logs = logs_of(run);
  if (logs.empty()) return;
  Steps all;
  std::map<size_t, std::pair<Steps, double>> blocks;  // summed over ranks, and the least wait
  for (const auto& [rank, log] : logs) {
    for (size_t i = 0; const Steps& block : log.blocks()) {
      if (++i; block.count == 0) continue;
      auto& [sum, least] = blocks.try_emplace(i - 1, Steps(), block.waiting()).first->second;
      sum += block;
      least = std::min(least, block.waiting());
    }
    all += log.total();
    steps = std::max(steps, log.end());
  }
  double transfer = 0;
  for (const auto& [i, block] : blocks) {
    course[i * logs.begin()->second.stride()] = Breakdown::of(block.first, block.second);
    transfer +=
        block.second * static_cast<double>(block.first.count) / static_cast<double>(all.count);
  }
  overall = Breakdown::of(all, transfer);
  hook_wait = std::min(transfer, all.mean(region::kGradients));
  for (const auto& [rank, log] : logs) ranks[rank] = Breakdown::of(log.total(), transfer);
  find_stragglers(logs, *this);
  for (const WorkerSnapshot& worker : run.workers) {
    if (const double busy = total_of(worker.measured, Family::kHookBusy); busy > 0)
      bytes_per_second =
          std::max(bytes_per_second, total_of(worker.measured, Family::kHookSentBytes) / busy);
  }
}

}  // namespace ddpd
