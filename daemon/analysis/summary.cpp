// Turns a Diagnosis into sentences for the report.
#include <fmt/ranges.h>

#include <cmath>

#include "common/duration.hpp"
#include "common/text.hpp"
#include "daemon/analysis/diagnosis.hpp"

namespace ddpd {
namespace {

constexpr double kWorthComparing = 0.1;

std::string share_of(double seconds, double whole) {
  return fmt::format("{} ({:.0f}%)", rounded_seconds(seconds), 100 * seconds / whole);
}

void describe_rest(const Diagnosis& diagnosis, std::vector<std::string>& lines) {
  constexpr double kDataBound = 0.15;  // of the step, on every rank
  const Breakdown& overall = diagnosis.overall;
  if (!overall.divides_rest()) return;
  std::vector<std::string> parts;
  for (size_t i = 0; i < Breakdown::kRestParts; ++i) {
    if (overall.rest[i] > 0)
      parts.push_back(fmt::format("{} {}", Breakdown::kRestNames[i],
                                  share_of(overall.rest[i], overall.whole())));
  }
  lines.push_back(fmt::format("Of the rest: {}.", fmt::join(parts, ", ")));
  double least_data = diagnosis.usual.size() == diagnosis.ranks.size() ? 1 : 0;
  for (const auto& [rank, own] : diagnosis.usual)
    least_data = std::min(least_data, own.rest[Breakdown::kData] / std::max(own.whole(), 1e-9));
  if (overall.samples > 0)
    lines.back() += fmt::format(" The average rank trains on {:.{}f} samples per second.",
                                overall.samples / overall.whole(),
                                overall.samples < 10 * overall.whole() ? 2 : 0);
  if (least_data >= kDataBound)
    lines.push_back(fmt::format(
        "Every rank waits for data, for at least {:.0f}% of a usual step. Try a higher num_workers "
        "in the DataLoader, with CPUs for them, and persistent_workers=True if epochs are short. "
        "If that does not help, preprocess the data ahead of time or move it to faster storage.",
        std::floor(100 * least_data)));
}

std::string place_of(const Straggler& slow, const Diagnosis& diagnosis) {
  if (slow.phase != Breakdown::kRest) return std::string("in ") + Breakdown::kNames[slow.phase];
  if (slow.rest_part == Breakdown::kData) return Breakdown::kRestNames[Breakdown::kData];
  if (slow.rest_part != Breakdown::kOther)
    return std::string("in ") + Breakdown::kRestNames[slow.rest_part];
  return diagnosis.ranks.at(slow.rank).rest[Breakdown::kData] > 0
             ? "outside forward, backward, the DataLoader and the optimizer"
             : "outside forward and backward, as in data loading";
}

// The stages do different work, so the busiest is no straggler. But it sets the pace.
std::string describe_pipeline(const Diagnosis& diagnosis) {
  constexpr double kBalanced = 1.1;
  std::map<int, std::vector<int>> ranks;
  for (const auto& [rank, stage] : diagnosis.stages) {
    if (diagnosis.usual.contains(rank)) ranks[stage].push_back(rank);
  }
  struct Stage {
    double busy = 0;
    int number = 0;
    std::array<double, 3> phases{};
  };
  std::vector<Stage> stages;
  for (const auto& [number, members] : ranks) {
    Stage& stage = stages.emplace_back(Stage{.number = number});
    for (const int rank : members) {
      for (size_t i = 0; i < stage.phases.size(); ++i) {
        const double share =
            diagnosis.usual.at(rank).seconds[i] / static_cast<double>(members.size());
        stage.phases[i] += share;
        stage.busy += share;
      }
    }
  }
  if (stages.size() < 2) return "";
  const auto [least, most] = std::ranges::minmax(stages, {}, &Stage::busy);
  if (most.busy <= kBalanced * least.busy)
    return "The pipeline's stages are equally busy, to within 10%. Its bubbles count as waiting.";
  const size_t phase = std::ranges::max({0U, 1U, 2U}, {},
                                        [&](size_t i) { return most.phases[i] - least.phases[i]; });
  std::vector<std::string> names;
  for (const int rank : ranks[most.number]) names.push_back(fmt::format("rank {}", rank));
  return fmt::format(
      "The pipeline's busiest stage is {} ({}), with {} in a usual step against {} for stage {}, "
      "and the largest difference is in {}. The pipeline's bubbles count as waiting.",
      most.number, join_truncated(names), rounded_seconds(most.busy), rounded_seconds(least.busy),
      least.number, Breakdown::kNames[phase]);
}

// Returns what another hook could gain; empty for a job that has no use for one.
std::string describe_hook(const RunRecord& run, const Diagnosis& diagnosis) {
  bool was_called = false;
  for (const WorkerSnapshot& worker : run.workers) {
    for (const auto& [key, distribution] : worker.measured.histograms) {
      if (key.family != Family::kHookDuration) continue;
      if (key.labels[1].starts_with("script:hook_with_zero"))
        return "ZeRO's hook also steps the optimizer and broadcasts the parameters, so no other "
               "hook can replace it.";
      was_called = true;
    }
  }
  if (!was_called && diagnosis.hook_wait == 0) return "";
  const double gain = diagnosis.hook_wait / diagnosis.overall.whole();
  return fmt::format("{}A faster hook would save at most {:.0f}% of a step{}.",
                     diagnosis.bytes_per_second > 0
                         ? "The hook achieves " + rounded_bytes(diagnosis.bytes_per_second) + "/s. "
                         : "",
                     100 * gain,
                     gain < kWorthComparing ? ", so another is unlikely to help"
                                            : "; `ddpd compare` tries other hooks");
}

void describe_stragglers(const RunRecord& run, const Diagnosis& diagnosis,
                         std::vector<std::string>& lines) {
  constexpr size_t kMaxDescribed = 3;
  std::vector<std::string> others;
  for (size_t i = 0; const Straggler& slow : diagnosis.stragglers) {
    const std::string rank = std::to_string(slow.rank);
    if (i++ >= kMaxDescribed) {
      others.push_back(rank);
      continue;
    }
    const std::string longer = rounded_seconds(slow.excess);
    const char* peer =
        diagnosis.stages.contains(slow.rank) ? "its stage's median rank" : "the median rank";
    const std::string how =
        slow.is_by_forward_alone
            ? fmt::format("its forward passes take {} longer in each step than {}'s ({:+.0f}%)",
                          longer, peer, 100 * slow.ratio)
            : fmt::format("it is busy for {} longer in each step than {} ({:+.0f}%), mostly {}",
                          longer, peer, 100 * slow.ratio, place_of(slow, diagnosis));
    lines.push_back(
        fmt::format("Rank {}{} is slow: {}.", rank,
                    run.hosts.contains(rank) ? " on " + printable(run.hosts.at(rank)) : "", how));
  }
  if (!others.empty()) lines.push_back("Also slow: ranks " + join_truncated(others) + ".");
  if (!diagnosis.stragglers.empty() || std::max<size_t>(run.world_size, diagnosis.ranks.size()) < 2)
    return;
  if (diagnosis.could_compare) {
    lines.emplace_back(diagnosis.stages.empty()
                           ? "No rank is slower than the others."
                           : "No rank is slower than the others of its stage.");
  } else {
    lines.emplace_back(diagnosis.stages.empty() || diagnosis.steps < Diagnosis::kMinSteps
                           ? "There are too few steps to compare the ranks."
                           : "No two ranks run the same stage, so ddpd cannot tell a slow rank "
                             "from a large stage.");
  }
}

}  // namespace

std::vector<std::string> summarize(const RunRecord& run, const Diagnosis& diagnosis) {
  std::vector<std::string> lines;
  const auto& part = diagnosis.overall.seconds;
  const double whole = diagnosis.overall.whole();
  if (whole > 0 && diagnosis.clock == Timing::kLaunches) {
    lines.push_back(
        fmt::format("The hosts launch a step every {}. ddpd did not read the devices' clocks, so "
                    "it cannot tell "
                    "where that time goes, or whether a rank is slow.",
                    rounded_seconds(whole)));
  } else if (whole > 0) {
    const auto shown = [&](Breakdown::Part which) { return share_of(part[which], whole); };
    lines.push_back(fmt::format(
        "A step takes {}. On the average rank: forward {}, backward {}, data loading and the rest "
        "{}, exposed communication {}, waiting for a late rank {}.",
        rounded_seconds(whole), shown(Breakdown::kForward), shown(Breakdown::kBackward),
        shown(Breakdown::kRest), shown(Breakdown::kExposed), shown(Breakdown::kLateRank)));
    if (diagnosis.steps > StepLog::kMaxBlocks &&
        part[Breakdown::kExposed] > kWorthComparing * whole)
      lines.back() +=
          " In a run this long, steps are averaged in blocks, so waits for ranks that take turns "
          "being late count as exposed communication.";
    describe_rest(diagnosis, lines);
    describe_stragglers(run, diagnosis, lines);
    for (const std::string& line : {describe_pipeline(diagnosis), describe_hook(run, diagnosis)}) {
      if (!line.empty()) lines.push_back(line);
    }
  }
  const bool is_root_cause = run.root_cause && run.root_cause->kind == RootCause::Kind::kStall;
  if (!run.last_stall.empty() && !is_root_cause)
    lines.push_back("The job's last stall: " + printable(run.last_stall) + ".");
  return lines;
}

}  // namespace ddpd
