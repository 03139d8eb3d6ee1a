#include "daemon/analysis/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "config/values.hpp"

namespace ddpd {
namespace {

// A rank is a straggler if its extra busy time per step passes all three thresholds: a fraction of
// the median rank's busy time, a number of standard errors, and a fraction of the step.
constexpr double kMinExcess = 0.1;
constexpr double kMinStandardErrors = 4;
constexpr double kMinShareOfStep = 0.02;

using Logs = std::map<int, StepLog>;
using Measure = std::function<double(const Steps&)>;
using Difference = std::function<double(const Steps& own, const Steps& typical)>;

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

// Returns the winsorized mean and its standard error. The lowest and highest 10% of the values are
// clamped, so that warm-up or an occasional checkpoint does not make a rank a straggler.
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

// Estimates the mean difference between `log` and `typical`. Pairing the blocks cancels whatever
// slowed all ranks at once.
Estimate excess_of(const StepLog& log, const StepLog& typical, const Difference& difference) {
  std::vector<double> differences;
  for (size_t i = 0; i < std::min(log.blocks().size(), typical.blocks().size()); ++i) {
    if (log.blocks()[i].count > 0 && typical.blocks()[i].count > 0)
      differences.push_back(difference(log.blocks()[i], typical.blocks()[i]));
  }
  return winsorized(std::move(differences));
}

constexpr std::array kPhases{Breakdown::kForward, Breakdown::kBackward, Breakdown::kRest};

double starved_share(const Steps& steps) {
  return steps.mean(region::kStarved) / std::max(steps.mean(region::kWhole), 1e-9);
}

// By how much the typical host takes longer to launch a phase than its device to run it. A hook's
// time counts if it is not a wait: if both hosts spend it, and the typical device stays busy.
double launch_time(Breakdown::Part phase, const Steps& own, const Steps& typical) {
  const double in_hooks =
      std::min(own.mean(region::kHostInHooks), typical.mean(region::kHostInHooks));
  return typical.mean(region::kForwardHostExcess + size_t{phase}) +
         (phase == Breakdown::kBackward ? (1 - starved_share(typical)) * in_hooks : 0);
}

// In a launch-bound job, only the last host's device idles between kernels; the others idle in the
// collective. So a starved device's time is compared with what the typical host needs to launch.
Difference excess_in(std::vector<Breakdown::Part> phases) {
  return [phases = std::move(phases)](const Steps& own, const Steps& typical) {
    double excess = 0;
    double launching = 0;
    for (const Breakdown::Part phase : phases) {
      excess += Breakdown::of(own, 0).seconds[phase] - Breakdown::of(typical, 0).seconds[phase];
      launching += launch_time(phase, own, typical);
    }
    return excess - std::clamp(excess, 0.0, starved_share(own) * launching);
  };
}

double winsorized_mean(const StepLog& log, const Measure& measure) {
  std::vector<double> times;
  for (const Steps& block : log.blocks()) {
    if (block.count > 0) times.push_back(measure(block));
  }
  return winsorized(std::move(times)).mean;
}

Breakdown usual_step_of(const StepLog& log) {
  std::vector<Breakdown> blocks;
  for (const Steps& block : log.blocks()) {
    if (block.count > 0) blocks.push_back(Breakdown::of(block, 0));
  }
  Breakdown usual;
  const auto average = [&](auto parts) {
    std::vector<double> values(blocks.size());
    for (size_t i = 0; i < (usual.*parts).size(); ++i) {
      std::ranges::transform(blocks, values.begin(),
                             [&](const Breakdown& one) { return (one.*parts)[i]; });
      (usual.*parts)[i] = winsorized(values).mean;
    }
  };
  average(&Breakdown::seconds);
  average(&Breakdown::rest);
  return usual;
}

// Checkpoints count as "other" here, since they are seldom a part of most steps.
Breakdown::RestPart slowest_rest_part(const StepLog& log, const StepLog& typical) {
  using enum Breakdown::RestPart;
  return std::ranges::max({kOther, kData, kOptimizer, kGc}, {}, [&](Breakdown::RestPart part) {
    const auto time_in = [part](const Steps& steps) {
      const auto rest = Breakdown::of(steps, 0).rest;
      return rest[part] + (part == kOther ? rest[kCheckpoint] : 0);
    };
    return excess_of(
               log, typical,
               [&](const Steps& own, const Steps& other) { return time_in(own) - time_in(other); })
        .mean;
  });
}

std::optional<Straggler> judge(int rank, const StepLog& log, const StepLog& typical,
                               bool is_on_device) {
  const auto mean_of = [](const StepLog& steps, size_t part) {
    return winsorized_mean(steps, [part](const Steps& block) { return block.mean(part); });
  };
  const auto in_phase = [&](Breakdown::Part phase) {
    return excess_of(log, typical, excess_in({phase}));
  };
  const auto passes = [&](const Estimate& excess, double usual) {
    return excess.count >= Diagnosis::kMinSteps &&
           excess.mean > std::max({kMinExcess * usual, kMinStandardErrors * excess.error,
                                   kMinShareOfStep * mean_of(typical, region::kWhole)});
  };
  // With a device, the typical rank's own times leave out what its host needs to launch the work.
  const Estimate busy = excess_of(log, typical, excess_in({kPhases.begin(), kPhases.end()}));
  const double usual = is_on_device ? winsorized_mean(log, &Steps::busy) - busy.mean
                                    : winsorized_mean(typical, &Steps::busy);
  if (passes(busy, usual)) {
    const auto phase = std::ranges::max(kPhases, {}, [&](auto one) { return in_phase(one).mean; });
    return Straggler{.rank = rank,
                     .phase = phase,
                     .excess = busy.mean,
                     .ratio = busy.mean / std::max(usual, 1e-9),
                     .rest_part = slowest_rest_part(log, typical)};
  }
  // Collectives that wait for a slow device take compute from the other ranks' backward passes.
  const Estimate forward = in_phase(Breakdown::kForward);
  const double usual_forward = mean_of(log, region::kForward) - forward.mean;
  if (!is_on_device || !passes(forward, usual_forward)) return std::nullopt;
  return Straggler{rank, Breakdown::kForward, forward.mean,
                   forward.mean / std::max(usual_forward, 1e-9), /*is_by_forward_alone=*/true};
}

void find_stragglers(const Logs& logs, Diagnosis& diagnosis) {
  std::map<int, std::vector<std::pair<double, int>>> by_stage;
  for (const auto& [rank, log] : logs) {
    const int stage = diagnosis.stages.contains(rank) ? diagnosis.stages.at(rank) : -1;
    if (log.blocks().size() >= Diagnosis::kMinSteps)
      by_stage[stage].emplace_back(winsorized_mean(log, &Steps::busy), rank);
  }
  for (auto& [stage, by_time] : by_stage) {
    if (by_time.size() < 2) continue;
    diagnosis.could_compare = true;
    std::ranges::sort(by_time);
    const StepLog& typical = logs.at(by_time[(by_time.size() - 1) / 2].second);
    for (const auto& [time, rank] : by_time) {
      if (const auto slow = judge(rank, logs.at(rank), typical, diagnosis.clock == Timing::kDevice))
        diagnosis.stragglers.push_back(*slow);
    }
  }
  std::ranges::sort(diagnosis.stragglers, std::greater(), &Straggler::excess);
}

std::map<int, int> stages_of(const RunRecord& run) {
  std::map<int, int> stages;
  for (const WorkerSnapshot& worker : run.workers) {
    const auto rank = config::parse_integer(worker.rank);
    const double stage = total_of(worker.measured, Family::kPipelineStage);
    if (rank && worker.measured.scalars.contains({Family::kPipelineStage}) && stage >= 0 &&
        stage < 1e9)
      stages[static_cast<int>(*rank)] = static_cast<int>(stage);
  }
  return stages;
}

}  // namespace

Breakdown Breakdown::of(const Steps& steps, double min_wait) {
  const double exposed = std::min(min_wait, steps.waiting());
  Breakdown parts{.seconds = {steps.mean(region::kForward), steps.mean(region::kBackward),
                              steps.rest(), exposed, steps.waiting() - exposed},
                  .samples = steps.mean(region::kSamples) * 1e9};
  double& other = parts.rest[kOther] = steps.rest();
  for (size_t part = 0; part < kOther; ++part) {
    parts.rest[part] = std::min(other, steps.mean(region::kData + part));
    other -= parts.rest[part];
  }
  return parts;
}

double Breakdown::whole() const { return std::accumulate(seconds.begin(), seconds.end(), 0.0); }

Diagnosis::Diagnosis(const RunRecord& run) : stages(stages_of(run)) {
  for (const WorkerSnapshot& worker : run.workers) clock = std::max(clock, timing_of(worker));
  const Logs logs = logs_of(run);
  if (logs.empty()) return;
  Steps all;
  struct Block {
    Steps sum;  // over ranks
    double min_wait = INFINITY;
    double min_wait_for_gradients = INFINITY;
  };
  std::map<size_t, Block> blocks;
  for (const auto& [rank, log] : logs) {
    for (size_t i = 0; const Steps& block : log.blocks()) {
      if (++i; block.count == 0) continue;
      auto& [sum, min_wait, min_wait_for_gradients] = blocks[i - 1];
      sum += block;
      min_wait = std::min(min_wait, block.waiting());
      min_wait_for_gradients = std::min(min_wait_for_gradients, block.mean(region::kGradients));
    }
    all += log.total();
    steps = std::max(steps, log.end());
  }
  double exposed = 0;
  for (const auto& [i, block] : blocks) {
    timeline[i * logs.begin()->second.stride()] = Breakdown::of(block.sum, block.min_wait);
    const double weight = static_cast<double>(block.sum.count) / static_cast<double>(all.count);
    exposed += weight * block.min_wait;
    hook_wait += weight * block.min_wait_for_gradients;
  }
  overall = Breakdown::of(all, exposed);
  for (const auto& [rank, log] : logs) {
    ranks[rank] = Breakdown::of(log.total(), exposed);
    if (log.blocks().size() >= kMinSteps) usual[rank] = usual_step_of(log);
  }
  if (clock == Timing::kLaunches) return;
  find_stragglers(logs, *this);
  for (const WorkerSnapshot& worker : run.workers) {
    if (const double busy = total_of(worker.measured, Family::kHookBusy); busy > 0)
      bytes_per_second =
          std::max(bytes_per_second, total_of(worker.measured, Family::kHookSentBytes) / busy);
  }
}

}  // namespace ddpd
