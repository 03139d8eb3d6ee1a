#include "daemon/report/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "common/duration.hpp"
#include "common/text.hpp"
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

std::string time_and_share(double seconds, double whole) {
  return fmt::format("{} ({:.0f}%)", rounded_seconds(seconds), 100 * seconds / whole);
}

void describe_stragglers(const RunRecord& run, const Diagnosis& diagnosis,
                         std::vector<std::string>& lines) {
  constexpr size_t kMostDescribed = 3;
  std::vector<std::string> others;
  for (size_t i = 0; const Straggler& slow : diagnosis.stragglers) {
    const std::string rank = std::to_string(slow.rank);
    if (i++ >= kMostDescribed) {
      others.push_back(rank);
      continue;
    }
    lines.push_back(fmt::format(
        "Rank {}{} is slow: it is busy for {} longer in each step than a typical rank ({:+.0f}%), "
        "mostly {}.",
        rank, run.hosts.contains(rank) ? " on " + printable(run.hosts.at(rank)) : "",
        rounded_seconds(slow.excess), 100 * slow.ratio,
        slow.phase == Breakdown::kRest ? "outside forward and backward, as in data loading"
                                       : std::string("in ") + Breakdown::kNames[slow.phase]));
  }
  if (!others.empty()) lines.push_back("Also slow: ranks " + some_of(others) + ".");
  if (diagnosis.stragglers.empty() && run.world_size > 1)
    lines.emplace_back(diagnosis.could_compare ? "No rank is slower than the others."
                                               : "There are too few steps to compare the ranks.");
}

}  // namespace

Breakdown Breakdown::of(const Steps& steps, double least_wait) {
  const double transfer = std::min(least_wait, steps.waiting());
  return {{steps.mean(region::kForward), steps.mean(region::kBackward), steps.rest(), transfer,
           steps.waiting() - transfer}};
}

double Breakdown::whole() const { return std::accumulate(seconds.begin(), seconds.end(), 0.0); }

double total_of(const Measurements& measured, Family family) {
  double total = 0;
  for (const auto& [key, stored] : measured.scalars) {
    if (key.family == family) total += value_of(family, stored);
  }
  return total;
}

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
  for (const auto& [rank, log] : logs) ranks[rank] = Breakdown::of(log.total(), transfer);
  find_stragglers(logs, *this);
  for (const WorkerSnapshot& worker : run.workers) {
    if (const double busy = total_of(worker.measured, Family::kHookBusy); busy > 0)
      bytes_per_second =
          std::max(bytes_per_second, total_of(worker.measured, Family::kHookSentBytes) / busy);
  }
}

std::vector<std::string> verdict_of(const RunRecord& run, const Diagnosis& diagnosis) {
  constexpr double kWorthComparing = 0.1;
  std::vector<std::string> lines;
  const auto& part = diagnosis.overall.seconds;
  if (const double whole = diagnosis.overall.whole(); whole > 0) {
    const auto share = [&](Breakdown::Part which) { return time_and_share(part[which], whole); };
    lines.push_back(fmt::format(
        "A step takes {}: forward {}, backward {}, data loading and the rest {}, unhidden transfer "
        "{}, waiting for a late rank {}.",
        rounded_seconds(whole), share(Breakdown::kForward), share(Breakdown::kBackward),
        share(Breakdown::kRest), share(Breakdown::kTransfer), share(Breakdown::kLateness)));
    if (diagnosis.steps > StepLog::kMostBlocks &&
        part[Breakdown::kTransfer] > kWorthComparing * whole)
      lines.back() += " In so long a run, ranks that are late by turns count as transfer.";
    describe_stragglers(run, diagnosis, lines);
    const double transfer = part[Breakdown::kTransfer] / whole;
    lines.push_back(
        fmt::format("{}Faster communication would save at most {:.0f}% of a step{}.",
                    diagnosis.bytes_per_second > 0
                        ? "The hook achieves " + rounded_bytes(diagnosis.bytes_per_second) + "/s. "
                        : "",
                    100 * transfer,
                    transfer < kWorthComparing ? ", so another hook is unlikely to help"
                                               : "; `ddpd compare` tries other hooks"));
  }
  const bool is_told = run.root_cause && run.root_cause->kind == RootCause::Kind::kStall;
  if (!run.last_stall.empty() && !is_told)
    lines.push_back("The job's last stall: " + printable(run.last_stall) + ".");
  return lines;
}

}  // namespace ddpd
