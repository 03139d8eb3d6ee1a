#include "daemon/report/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

#include "common/duration.hpp"
#include "common/text.hpp"
#include "daemon/report/json_forms.hpp"
#include "daemon/report/latencies.hpp"

namespace ddpd {
namespace {

Json statistics_of(const Distribution& distribution) {
  return {{"count", distribution.count()},
          {"sum", static_cast<double>(distribution.sum) / 1e9},
          {"min", static_cast<double>(distribution.min) / 1e9},
          {"max", static_cast<double>(distribution.max) / 1e9},
          {"mean", distribution.mean() / 1e9},
          {"variance", distribution.variance() / 1e18},
          {"stddev", std::sqrt(distribution.variance()) / 1e9},
          {"p50", distribution.quantile(0.5) / 1e9},
          {"p99", distribution.quantile(0.99) / 1e9}};
}

Json breakdown_as_json(const Breakdown& breakdown) {
  Json parts = {{"whole", breakdown.whole()}};
  for (size_t i = 0; i < Breakdown::kParts; ++i) parts[Breakdown::kKeys[i]] = breakdown.seconds[i];
  return parts;
}

Json diagnosis_as_json(const RunRecord& run) {
  const Diagnosis diagnosis(run);
  Json slow_ranks = Json::array();
  Json details = Json::array();
  for (const Straggler& slow : diagnosis.stragglers) {
    slow_ranks.push_back(slow.rank);
    details.push_back({{"rank", slow.rank},
                       {"phase", Breakdown::kKeys[slow.phase]},
                       {"excess", slow.excess},
                       {"ratio", slow.ratio}});
  }
  Json ranks = Json::object();
  for (const auto& [rank, parts] : diagnosis.ranks)
    ranks[std::to_string(rank)] = breakdown_as_json(parts);
  return {{"verdict", verdict_of(run, diagnosis)},
          {"stragglers", slow_ranks},
          {"straggler_details", details},
          {"last_stall", !run.last_stall.empty() ? Json(run.last_stall) : Json()},
          {"steps", diagnosis.steps},
          {"step_time", {{"overall", breakdown_as_json(diagnosis.overall)}, {"ranks", ranks}}},
          {"bytes_per_second",
           diagnosis.bytes_per_second > 0 ? Json(diagnosis.bytes_per_second) : Json()}};
}

}  // namespace

std::string describe(const RootCause& cause) {
  if (cause.kind == RootCause::Kind::kNodeLost)
    return fmt::format("node {} ({}) was lost: {}", cause.node, printable(cause.host),
                       printable(cause.detail));
  std::string how = fmt::format("exited with code {}", cause.exit_code);
  if (cause.hung) how = "raised an exception, and then did not exit by itself";
  if (cause.signal != 0) how = "was killed by " + signal_name(cause.signal);
  if (cause.out_of_memory) how += ", and the kernel counted an out-of-memory kill in this cgroup";
  std::string text =
      fmt::format("{} on {} failed first: it {}", cause.member.name(), printable(cause.host), how);
  if (cause.kind == RootCause::Kind::kStall) text = "the job stalled: " + printable(cause.detail);
  if (!cause.left_early.empty()) {
    text += fmt::format(". It had lost a peer, and rank {} had exited early with code 0",
                        fmt::join(cause.left_early, ", "));
  }
  if (!cause.last_lines.empty())
    text += cause.kind == RootCause::Kind::kStall
                ? ". The last lines of " + cause.member.name() + ":"
                : ". Its last lines:";
  for (const std::string& line : cause.last_lines) text += "\n  | " + printable(line);
  return text;
}

std::string describe_end(const RunRecord& run) {
  const std::string job = "job " + in_quotes(run.name);
  if (!run.exit_code) return job + " has not ended: it is still running, or its daemon died";
  std::string how = *run.exit_code == 0 ? "succeeded" : "failed";
  if (run.stop_signal != 0) how = "was stopped by " + signal_name(run.stop_signal);
  return fmt::format("{} {} after {:.1f} s{} (exit code {})", job, how, run.seconds,
                     run.attempts > 1 ? fmt::format(" and {} attempts", run.attempts) : "",
                     *run.exit_code);
}

std::vector<std::string> summary_of(const RunRecord& run, const Diagnosis& diagnosis) {
  std::vector<std::string> lines{describe_end(run)};
  if (run.root_cause)
    lines.push_back(
        fmt::format("in attempt {}, {}", run.root_cause->attempt, describe(*run.root_cause)));
  if (!run.error.empty()) lines.push_back(printable(run.error));
  if (!run.missing_nodes.empty())
    lines.push_back(fmt::format(
        "This folder lacks {} of the job's {} nodes, such as node-{}; copy their folders here to "
        "see all ranks.",
        run.missing_nodes.size(), run.nodes, run.missing_nodes.front()));
  std::ranges::move(verdict_of(run, diagnosis), std::back_inserter(lines));
  return lines;
}

std::string text_report(const RunRecord& run) {
  const std::string table = latency_table(run);
  return fmt::format("{}\n\n{}", fmt::join(summary_of(run, Diagnosis(run)), "\n"),
                     table.empty() ? "No latency was recorded.\n" : table);
}

std::string json_report(const RunRecord& run) {
  Json spans = Json::array();
  for (const auto& [key, span] : spans_of(run)) {
    Json ranks = Json::object();
    for (const auto& [rank, distribution] : span.ranks) ranks[rank] = statistics_of(*distribution);
    spans.push_back({{"metric", info_of(key.family).name},
                     {"labels", labels_as_json(key)},
                     {"overall", statistics_of(span.overall)},
                     {"ranks", ranks}});
  }
  Json report = {{"format", kRunFormat},
                 {"name", run.name},
                 {"hook", run.hook},
                 {"world_size", run.world_size},
                 {"nodes", run.nodes},
                 {"missing_nodes", run.missing_nodes},
                 {"exit_code", run.exit_code ? Json(*run.exit_code) : Json()},
                 {"attempts", run.attempts},
                 {"seconds", run.seconds},
                 {"root_cause", run.root_cause ? as_json(*run.root_cause) : Json()},
                 {"error", run.error.empty() ? Json() : Json(run.error)}};
  report.update(diagnosis_as_json(run));
  report["spans"] = spans;
  return dump(report, 2);
}

}  // namespace ddpd
