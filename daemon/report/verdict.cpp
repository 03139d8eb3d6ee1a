// A Diagnosis in words.
#include <fmt/format.h>

#include "common/duration.hpp"
#include "common/text.hpp"
#include "daemon/report/diagnosis.hpp"

namespace ddpd {
namespace {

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

std::vector<std::string> verdict_of(const RunRecord& run, const Diagnosis& diagnosis) {
  constexpr double kWorthComparing = 0.1;
  std::vector<std::string> lines;
  const auto& part = diagnosis.overall.seconds;
  if (const double whole = diagnosis.overall.whole(); whole > 0) {
    const auto share = [&](Breakdown::Part which) { return time_and_share(part[which], whole); };
    lines.push_back(fmt::format(
        "A step takes {}. On the average rank: forward {}, backward {}, data loading and the rest "
        "{}, "
        "unhidden transfer {}, waiting for a late rank {}.",
        rounded_seconds(whole), share(Breakdown::kForward), share(Breakdown::kBackward),
        share(Breakdown::kRest), share(Breakdown::kTransfer), share(Breakdown::kLateness)));
    if (diagnosis.steps > StepLog::kMostBlocks &&
        part[Breakdown::kTransfer] > kWorthComparing * whole)
      lines.back() += " In so long a run, ranks that are late by turns count as transfer.";
    describe_stragglers(run, diagnosis, lines);
    const double gain = diagnosis.hook_wait / whole;
    lines.push_back(
        fmt::format("{}A faster hook would save at most {:.0f}% of a step{}.",
                    diagnosis.bytes_per_second > 0
                        ? "The hook achieves " + rounded_bytes(diagnosis.bytes_per_second) + "/s. "
                        : "",
                    100 * gain,
                    gain < kWorthComparing ? ", so another is unlikely to help"
                                           : "; `ddpd compare` tries other hooks"));
  }
  const bool is_told = run.root_cause && run.root_cause->kind == RootCause::Kind::kStall;
  if (!run.last_stall.empty() && !is_told)
    lines.push_back("The job's last stall: " + printable(run.last_stall) + ".");
  return lines;
}

}  // namespace ddpd
