#include "daemon/report/comparison.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "common/table.hpp"
#include "common/text.hpp"
#include "config/hook_reader.hpp"
#include "config/job_writer.hpp"
#include "daemon/json/json.hpp"
#include "daemon/report/run_record.hpp"

namespace ddpd {
namespace {

constexpr double kLeastDifference = 0.03;  // by which two runs of one job differ anyway

// As it goes after `hook:`.
std::string spelling_of(const Plan& plan) {
  const bool is_plain =
      plan.hook != "python" && config::parse_hook(plan.hook).options == plan.options;
  return is_plain ? plan.hook : std::string(trimmed(config::to_yaml(plan)));
}

bool is_lossy(const Trial& trial) { return catalog::entry_of(trial.plan.hook).lossy; }

bool is_within_noise(const Trial& faster, const Trial& slower) {
  return slower.quartiles[0] <= faster.quartiles[2] ||
         slower.median() <= faster.median() * (1 + kLeastDifference);
}

// Of the steps after warming up, which it adds to `all`.
std::array<double, 3> quartiles_of(const StepLog& log, Steps& all) {
  std::vector<double> times;
  for (size_t i = (Trial::kWarmUp + log.stride() - 1) / log.stride(); i < log.blocks().size();
       ++i) {
    all += log.blocks()[i];
    if (log.blocks()[i].count > 0) times.push_back(log.blocks()[i].mean(region::kWhole));
  }
  if (times.empty()) return {};
  std::ranges::sort(times);
  return {times[times.size() / 4], times[times.size() / 2], times[times.size() * 3 / 4]};
}

std::string remark_on(const Trial& noop, const Trial& fastest, const Trial& choice) {
  if (!is_within_noise(fastest, noop))
    return " But noop, which sends nothing, was slower, so the runs differed in more than their "
           "hooks: try again with more --steps, or on a quieter machine.";
  return is_within_noise(noop, choice) ? " No hook can do measurably better, since noop does not."
                                       : "";
}

struct Advice {
  const Trial* choice = nullptr;
  std::string text = "No hook could be measured.";
};

// Of those that tie with the fastest, the first that loses nothing; or else the one that loses
// least.
Advice advice_from(const std::vector<Trial>& trials) {
  std::vector<const Trial*> measured;
  for (const Trial& trial : trials) {
    if (trial.failure.empty() && trial.plan.hook != "noop") measured.push_back(&trial);
  }
  if (measured.empty()) return {};
  const Trial& fastest = **std::ranges::min_element(measured, {}, &Trial::median);
  const auto slower = std::ranges::stable_partition(
      measured, [&fastest](const Trial* trial) { return is_within_noise(fastest, *trial); });
  const std::span tied(measured.begin(), slower.begin());
  Advice advice{*std::ranges::min_element(tied, {}, [](const Trial* trial) {
    return std::pair(is_lossy(*trial), trial->error.value_or(1));
  })};
  std::vector<std::string> names;
  for (const Trial* trial : tied) names.push_back(printable(spelling_of(trial->plan)));
  if (tied.size() > 1) {
    advice.text = fmt::format("The difference between {} and {} is within the noise.",
                              fmt::join(names.begin(), names.end() - 1, ", "), names.back());
  } else if (slower.empty()) {
    advice.text = "Only " + names.front() + " was measured.";
  } else {
    const Trial& next = **std::ranges::min_element(slower, {}, &Trial::median);
    advice.text = fmt::format("{} is fastest: its step is {:.0f}% shorter than that of {}.",
                              names.front(), 100 * (1 - (fastest.median() / next.median())),
                              printable(spelling_of(next.plan)));
  }
  if (const Trial& bound = trials.back(); bound.failure.empty())
    advice.text += remark_on(bound, fastest, *advice.choice);
  if (is_lossy(*advice.choice))
    advice.text += fmt::format(" {} {} lossy: check that the model still learns as well.",
                               advice.choice->plan.hook,
                               advice.choice->plan.hook == "python" ? "may be" : "is");
  return advice;
}

Row row_of(const Trial& trial, const Trial& bound) {
  const std::string name = printable(spelling_of(trial.plan));
  if (!trial.failure.empty()) return {name, "failed"};
  const std::string unknown_error = is_lossy(trial) ? "-" : "0";
  return {name,
          rounded_seconds(trial.median()),
          rounded_seconds(trial.quartiles[0]) + " to " + rounded_seconds(trial.quartiles[2]),
          bound.failure.empty() ? fmt::format("{:.2f}x", trial.median() / bound.median()) : "-",
          rounded_seconds(trial.waiting),
          trial.sent_bytes ? rounded_bytes(*trial.sent_bytes) : "-",
          trial.error ? fmt::format("{:.2g}%", 100 * *trial.error) : unknown_error,
          std::to_string(trial.steps)};
}

}  // namespace

uint64_t Trial::observe(const JobSnapshot& job) {
  Steps all;
  quartiles = {};
  for (const WorkerSnapshot& worker : job.workers) {
    is_unseen = is_unseen || (worker.measured.milestones & region::kStoodAside) != 0;
    for (const auto& [key, distribution] : worker.measured.histograms) {
      if (key.family == Family::kHookDuration && key.labels[1].starts_with("script:"))
        script_hook = key.labels[1].substr(std::strlen("script:"));
    }
    // Under noop the ranks run free, and the slowest is the bound.
    const std::array own = quartiles_of(worker.steps, all);
    if (own[1] > median()) quartiles = own;
  }
  if (all.count == 0) return 0;
  waiting = all.waiting();
  observe_bytes(job.workers.front());
  uint64_t fewest = UINT64_MAX;
  for (const WorkerSnapshot& worker : job.workers) {
    if (worker.steps.end() > 0) fewest = std::min(fewest, worker.steps.end());
  }
  return steps = std::max(fewest, kWarmUp) - kWarmUp;
}

// A hook may send more while it warms up.
void Trial::observe_bytes(const WorkerSnapshot& worker) {
  const std::array now{total_of(worker.measured, Family::kHookGradientBytes),
                       total_of(worker.measured, Family::kHookSentBytes)};
  if (!bytes_when_warm_) bytes_when_warm_ = now;
  const std::array before =
      now[0] > (*bytes_when_warm_)[0] ? *bytes_when_warm_ : std::array{0.0, 0.0};
  if (plan.hook != "python" && now[0] > 0)
    sent_bytes = (now[1] - before[1]) / (now[0] - before[0]) * now[0] /
                 static_cast<double>(worker.steps.end() + 1);
  for (const auto& [key, stored] : worker.measured.scalars) {
    if (key.family != Family::kCompressionError) continue;
    error_sum_ += value_of(key.family, stored);
    error = error_sum_ / ++error_count_;
  }
}

std::string text_comparison(const std::vector<Trial>& trials) {
  std::vector<Row> rows{
      {"hook", "step", "quartiles", "of noop", "wait", "sent", "compression error", "steps"}};
  std::string failures;
  for (const Trial& trial : trials) {
    rows.push_back(row_of(trial, trials.back()));
    if (!trial.failure.empty())
      failures += printable(spelling_of(trial.plan)) + ": " + trial.failure + "\n";
  }
  const Advice advice = advice_from(trials);
  return fmt::format(
      "{}\n{}{}\n{}", render_table(rows, 1), failures, advice.text,
      advice.choice != nullptr ? "\nhook: " + spelling_of(advice.choice->plan) + "\n" : "");
}

std::string json_comparison(const std::vector<Trial>& trials) {
  Json list = Json::array();
  for (const Trial& trial : trials) {
    Json& entry = list.emplace_back(Json{{"hook", trial.plan.hook},
                                         {"hook_options", trial.plan.options},
                                         {"failure", null_if_none(trial.failure)}});
    if (!trial.failure.empty()) continue;
    entry.update({{"steps", trial.steps},
                  {"step_quartiles", trial.quartiles},
                  {"wait", trial.waiting},
                  {"sent_bytes", or_null(trial.sent_bytes)},
                  {"compression_error_ratio", or_null(trial.error)}});
  }
  const Advice advice = advice_from(trials);
  return dump(
      {{"format", kRunFormat},
       {"trials", list},
       {"verdict", Json::array({advice.text})},
       {"choice", advice.choice != nullptr ? Json(spelling_of(advice.choice->plan)) : Json()}},
      2);
}

}  // namespace ddpd
