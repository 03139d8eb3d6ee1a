#include "daemon/analysis/guard_judge.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "daemon/runs/process_id.hpp"

namespace ddpd {
namespace {

constexpr size_t kMaxModels = 4096;
constexpr size_t kMaxOpenComparisons = 64;

// A rank reports a step of its device a step or two later, and its node a moment after that.
constexpr std::chrono::seconds kMinWait{1};
constexpr uint64_t kStepsToWait = 3;
constexpr std::chrono::seconds kMaxWait{10};

}  // namespace

void GuardJudge::add(const GuardReport& report, Time now, uint64_t steps) {
  const std::pair key(report.group, report.model);
  if (models_.size() >= kMaxModels && !models_.contains(key)) return;
  Model& model = models_[key];
  model.label = report.model;
  model.group_size = std::max(report.group_size, 0);
  if (!report.names.empty()) model.names = report.names;

  if (report.kind == "checksums") {
    if (diverged_.contains(model.label)) return;
    Comparison& comparison = model.comparisons.try_emplace(report.step, now).first->second;
    // A rank repeats a step's number in another script of the same worker.
    for (auto& [checksums, ranks] : comparison.ranks)
      comparison.count -= std::erase(ranks, report.rank);
    std::erase_if(comparison.ranks, [](const auto& entry) { return entry.second.empty(); });
    comparison.ranks[report.checksums].push_back(report.rank);
    ++comparison.count;
    return;
  }
  const auto kind = report.kind == "unreduced" ? Finding::kUnreduced : Finding::kNonFinite;
  if (model.found.contains(kind)) return;
  Suspicion& suspicion =
      model.suspicions.try_emplace(kind, Suspicion{report, {}, now, steps}).first->second;
  if (report.step < suspicion.first.step) suspicion = {report, {}, suspicion.since, steps};
  if (report.step == suspicion.first.step) suspicion.ranks.insert(report.rank);
  if (report.checksums.empty() || report.checksums != suspicion.first.checksums)
    suspicion.is_confirmed = true;
}

std::vector<Finding> GuardJudge::take(Time now, uint64_t steps, bool flushes) {
  std::vector<Finding> findings;
  for (auto& [key, model] : models_) {
    while (!model.comparisons.empty() && !diverged_.contains(model.label)) {
      const auto& [step, oldest] = *model.comparisons.begin();
      if (oldest.count < model.group_size && now < oldest.since + kMaxWait && !flushes &&
          model.comparisons.size() <= kMaxOpenComparisons)
        break;
      if (oldest.ranks.size() > 1) {
        findings.push_back(finding_of(model, step, oldest));
        diverged_.insert(model.label);
      } else if (oldest.count >= model.group_size) {
        model.equal_at = step;
      }
      model.comparisons.erase(model.comparisons.begin());
    }

    for (const auto& [kind, suspicion] : model.suspicions) {
      const bool has_stepped =
          kind == Finding::kUnreduced || steps >= suspicion.steps + kStepsToWait;
      const bool is_due = flushes || now >= suspicion.since + (has_stepped ? kMinWait : kMaxWait);
      if (is_due && suspicion.is_confirmed && model.found.insert(kind).second)
        findings.push_back(finding_of(model, kind, suspicion));
    }
  }
  return findings;
}

Finding GuardJudge::finding_of(const Model& model, Finding::Kind kind, const Suspicion& suspicion) {
  const GuardReport& first = suspicion.first;
  Finding finding{
      .kind = kind,
      .ranks = {suspicion.ranks.begin(), suspicion.ranks.end()},
      .singles_out_ranks = suspicion.ranks.size() < std::max<size_t>(model.group_size, 2),
      .step = first.step,
      .model = model.label,
      .parameter = first.parameter};
  if (kind == Finding::kUnreduced) {
    finding.detail = fmt::format(
        "an optimizer has stepped model {} {} times in a row on {}, but DDP has not reduced its "
        "gradients. Call the DistributedDataParallel wrapper and not its .module, and leave "
        "no_sync() before the last backward pass of a step",
        model.label, first.count, names_of_ranks(finding.ranks));
    return finding;
  }
  finding.detail = fmt::format(
      "in step {}, the gradient of {}{} in model {} was not finite on {}, before it was reduced",
      first.step, first.parameter,
      first.count > 1 ? fmt::format(" (and of {} more)", first.count - 1) : "", model.label,
      finding.singles_out_ranks ? names_of_ranks(finding.ranks) : "every rank at once");
  return finding;
}

Finding GuardJudge::finding_of(const Model& model, uint64_t step, const Comparison& comparison) {
  const auto largest = std::ranges::max_element(
      comparison.ranks, {}, [](const auto& entry) { return entry.second.size(); });
  const std::vector<uint32_t>& usual = largest->first;
  const size_t agreeing = largest->second.size();
  Finding finding{.kind = Finding::kDiverged,
                  .singles_out_ranks = 2 * agreeing > std::max(model.group_size, comparison.count),
                  .step = step,
                  .model = model.label};
  std::set<size_t> differing;
  for (const auto& [checksums, ranks] : comparison.ranks) {
    if (checksums != usual || !finding.singles_out_ranks)
      std::ranges::copy(ranks, std::back_inserter(finding.ranks));
    for (size_t i = 0; i < std::max(checksums.size(), usual.size()); ++i) {
      if (i >= std::min(checksums.size(), usual.size()) || checksums[i] != usual[i])
        differing.insert(i);
    }
  }
  std::ranges::sort(finding.ranks);
  if (*differing.begin() < model.names.size()) finding.parameter = model.names[*differing.begin()];

  const std::string ranks = names_of_ranks(finding.ranks);
  finding.detail = fmt::format(
      "before step {}, the replicas of model {} differ in {} of {} parameters{}. {}{}", step,
      model.label, differing.size(), usual.size(),
      finding.parameter.empty() ? "" : ", first in " + finding.parameter,
      model.equal_at ? fmt::format("They were equal before step {}. ", *model.equal_at) : "",
      finding.singles_out_ranks
          ? fmt::format("{} ranks agree, but not {}", agreeing, ranks)
          : fmt::format("There is no majority among {}, so ddpd cannot tell which is wrong",
                        ranks));
  return finding;
}

}  // namespace ddpd
