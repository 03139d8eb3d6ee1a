#include "daemon/report/comparison.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "common/table.hpp"
#include "common/text.hpp"
#include "config/hook_reader.hpp"
#include "config/job_writer.hpp"
#include "daemon/json/json.hpp"
#include "daemon/runs/run_record.hpp"

namespace ddpd {
namespace {

// Two runs of the same job differ by about this fraction, so a smaller difference is noise.
constexpr double kMinDifference = 0.03;

// Returns the hook as one would write it after `hook:` in a job file.
std::string as_yaml(const HookSpec& hook_spec) {
  const bool is_plain =
      hook_spec.name != "python" && config::parse_hook(hook_spec.name).options == hook_spec.options;
  return is_plain ? hook_spec.name : std::string(trimmed(config::to_yaml(hook_spec)));
}

bool is_lossy(const Trial& trial) { return catalog::entry_of(trial.hook_spec.name).lossy; }

bool is_within_noise(const Trial& faster, const Trial& slower) {
  return slower.quartiles[0] <= faster.quartiles[2] ||
         slower.median() <= faster.median() * (1 + kMinDifference);
}

// Returns the quartiles of step time after warm-up, and adds those steps to `all`.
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

std::string remark_on_noop(const Trial& noop, const Trial& fastest, const Trial& choice) {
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

// Recommends a hook. Among those within noise of the fastest, it picks the first lossless one, or
// else the one with the smallest compression error.
Advice advice_from(const std::vector<Trial>& trials) {
  std::vector<const Trial*> measured;
  for (const Trial& trial : trials) {
    if (trial.failure.empty() && trial.hook_spec.name != "noop") measured.push_back(&trial);
  }
  if (measured.empty()) return {};
  if (measured.front()->times_launches)
    return {.text =
                "ddpd did not read the devices' clocks. These times cover only the launching of "
                "work, so they cannot tell which hook is fastest."};
  const Trial& fastest = **std::ranges::min_element(measured, {}, &Trial::median);
  const auto slower = std::ranges::stable_partition(
      measured, [&fastest](const Trial* trial) { return is_within_noise(fastest, *trial); });
  const std::span tied(measured.begin(), slower.begin());
  Advice advice{*std::ranges::min_element(tied, {}, [](const Trial* trial) {
    return std::pair(is_lossy(*trial), trial->error.value_or(1));
  })};
  std::vector<std::string> names;
  for (const Trial* trial : tied) names.push_back(printable(as_yaml(trial->hook_spec)));
  if (tied.size() > 1) {
    advice.text = fmt::format("The difference between {} and {} is within the noise.",
                              fmt::join(names.begin(), names.end() - 1, ", "), names.back());
  } else if (slower.empty()) {
    advice.text = "Only " + names.front() + " was measured.";
  } else {
    const Trial& next = **std::ranges::min_element(slower, {}, &Trial::median);
    advice.text = fmt::format("{} is fastest: its step is {:.0f}% shorter than that of {}.",
                              names.front(), 100 * (1 - (fastest.median() / next.median())),
                              printable(as_yaml(next.hook_spec)));
  }
  if (const Trial& noop = trials.back(); noop.failure.empty())
    advice.text += remark_on_noop(noop, fastest, *advice.choice);
  if (is_lossy(*advice.choice))
    advice.text += fmt::format(" {} {} lossy: check that the model still learns as well.",
                               advice.choice->hook_spec.name,
                               advice.choice->hook_spec.name == "python" ? "may be" : "is");
  return advice;
}

Row row_of(const Trial& trial, const Trial& noop) {
  const std::string name = printable(as_yaml(trial.hook_spec));
  if (!trial.failure.empty()) return {name, "failed"};
  const std::string unknown_error = is_lossy(trial) ? "-" : "0";
  return {name,
          rounded_seconds(trial.median()),
          rounded_seconds(trial.quartiles[0]) + " to " + rounded_seconds(trial.quartiles[2]),
          noop.failure.empty() ? fmt::format("{:.2f}x", trial.median() / noop.median()) : "-",
          rounded_seconds(trial.waiting),
          trial.sent_bytes ? rounded_bytes(*trial.sent_bytes) : "-",
          trial.error ? fmt::format("{:.2g}%", 100 * *trial.error) : unknown_error,
          std::to_string(trial.steps)};
}

}  // namespace

uint64_t Trial::observe(const JobSnapshot& job) {
  Steps all;
  uint64_t fewest = UINT64_MAX;
  quartiles = {};
  for (const WorkerSnapshot& worker : job.workers) {
    is_unattached = is_unattached || (worker.measured.milestones & region::kNotAttached) != 0;
    times_launches = times_launches || timing_of(worker) == Timing::kLaunches;
    for (const auto& [key, distribution] : worker.measured.histograms) {
      if (key.family != Family::kHookDuration) continue;
      has_called_hook = has_called_hook || key.labels[1] == hook_spec.name;
      if (key.labels[1].starts_with("script:"))
        script_hook = key.labels[1].substr(std::strlen("script:"));
    }
    // Report the slowest rank. Under noop the ranks do not wait for each other, so their times
    // differ.
    const std::array own = quartiles_of(worker.steps, all);
    if (own[1] > median()) quartiles = own;
    if (worker.steps.end() > 0) fewest = std::min(fewest, worker.steps.end());
  }
  if (all.count == 0) return 0;
  waiting = all.waiting();
  observe_bytes(job.workers.front());
  return steps = std::max(fewest, kWarmUp) - kWarmUp;
}

// Estimates the bytes sent per step, and the mean compression error. Bytes are counted from the
// first observation on, since a hook may send more during warm-up.
void Trial::observe_bytes(const WorkerSnapshot& worker) {
  const std::array now{total_of(worker.measured, Family::kHookGradientBytes),
                       total_of(worker.measured, Family::kHookSentBytes)};
  if (!bytes_when_warm_) bytes_when_warm_ = now;
  const std::array before =
      now[0] > (*bytes_when_warm_)[0] ? *bytes_when_warm_ : std::array{0.0, 0.0};
  if (hook_spec.name != "python" && now[0] > 0)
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
      failures += printable(as_yaml(trial.hook_spec)) + ": " + trial.failure + "\n";
  }
  const Advice advice = advice_from(trials);
  return fmt::format(
      "{}\n{}{}\n{}", render_table(rows, 1), failures, advice.text,
      advice.choice != nullptr ? "\nhook: " + as_yaml(advice.choice->hook_spec) + "\n" : "");
}

std::string json_comparison(const std::vector<Trial>& trials) {
  Json list = Json::array();
  for (const Trial& trial : trials) {
    Json& entry = list.emplace_back(Json{{"hook", trial.hook_spec.name},
                                         {"hook_options", trial.hook_spec.options},
                                         {"failure", null_if_none(trial.failure)}});
    if (!trial.failure.empty()) continue;
    entry.update({{"steps", trial.steps},
                  {"step_quartiles", trial.quartiles},
                  {"wait", trial.waiting},
                  {"sent_bytes", trial.sent_bytes},
                  {"compression_error_ratio", trial.error}});
  }
  const Advice advice = advice_from(trials);
  return dump(
      {{"format", kRunFormat},
       {"trials", list},
       {"verdict", Json::array({advice.text})},
       {"choice", advice.choice != nullptr ? Json(as_yaml(advice.choice->hook_spec)) : Json()}},
      2);
}

}  // namespace ddpd
