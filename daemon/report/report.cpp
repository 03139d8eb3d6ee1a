#include "daemon/report/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

#include "common/duration.hpp"
#include "common/table.hpp"
#include "common/text.hpp"
#include "daemon/report/json_forms.hpp"

namespace ddpd {
namespace {

struct Span {
  std::vector<std::pair<std::string, const Distribution*>> ranks;
  Distribution overall;
};

std::map<SeriesKey, Span> spans_of(const RunRecord& run) {
  std::map<SeriesKey, Span> spans;
  for (const WorkerSnapshot& worker : run.workers) {
    for (const auto& [key, distribution] : worker.measured.histograms) {
      if (distribution.count() == 0) continue;
      spans[key].ranks.emplace_back(worker.rank, &distribution);
      spans[key].overall += distribution;
    }
  }
  return spans;
}

// "hook model=Net hook=allreduce op=gloo_dense_allreduce"
std::string title_of(const SeriesKey& key) {
  const FamilyInfo& info = info_of(key.family);
  const std::string_view name = info.name.substr(std::strlen("ddpd_"));
  std::string title(name.substr(0, name.find('_')));
  for (size_t i = 0; i < kMaxLabels && !info.labels[i].empty(); ++i) {
    title += fmt::format(" {}={}", info.labels[i], printable(key.labels[i]));
  }
  return title;
}

Row row_of(const std::string& rank, const Distribution& distribution) {
  const auto time = [](auto nanoseconds) {
    return rounded(Duration(std::llround(std::min(static_cast<double>(nanoseconds), 9e18))));
  };
  return {"  " + printable(rank),
          std::to_string(distribution.count()),
          time(distribution.min),
          time(distribution.max),
          time(distribution.mean()),
          fmt::format("{:.3g}", distribution.variance() / 1e12),
          time(std::sqrt(distribution.variance())),
          time(distribution.quantile(0.5)),
          time(distribution.quantile(0.99))};
}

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

}  // namespace

std::string describe(const RootCause& cause) {
  if (cause.kind == RootCause::Kind::kNodeLost)
    return fmt::format("node {} ({}) was lost: {}", cause.node, printable(cause.host),
                       printable(cause.detail));
  std::string how = fmt::format("exited with code {}", cause.exit_code);
  if (cause.hung) how = "raised an exception, and then did not exit by itself";
  if (cause.signal != 0) how = "was killed by " + signal_name(cause.signal);
  if (cause.kind == RootCause::Kind::kStall) how = "stalled. " + printable(cause.detail);
  if (cause.out_of_memory) how += ", and the kernel counted an out-of-memory kill in this cgroup";
  std::string text =
      fmt::format("{} on {} failed first: it {}", cause.member.name(), printable(cause.host), how);
  if (!cause.left_early.empty()) {
    text += fmt::format(". It had lost a peer, and rank {} had exited early with code 0",
                        fmt::join(cause.left_early, ", "));
  }
  if (!cause.last_lines.empty()) text += ". Its last lines:";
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

std::string latency_table(const RunRecord& run) {
  const auto spans = spans_of(run);
  if (spans.empty()) return "";
  std::vector<Row> rows{
      {"  rank", "count", "min", "max", "mean", "variance (ms^2)", "stddev", "p50", "p99"}};
  for (const auto& [key, span] : spans) {
    rows.push_back({title_of(key)});
    for (const auto& [rank, distribution] : span.ranks) rows.push_back(row_of(rank, *distribution));
    rows.push_back(row_of("all", span.overall));
  }
  return render_table(rows, 1);
}

std::string text_report(const RunRecord& run) {
  std::string text = describe_end(run) + "\n";
  if (run.root_cause)
    text += fmt::format("in attempt {}, {}\n", run.root_cause->attempt, describe(*run.root_cause));
  if (!run.error.empty()) text += printable(run.error) + "\n";
  if (!run.missing_nodes.empty())
    text += fmt::format(
        "This folder lacks {} of the job's {} nodes, such as node-{}; copy their folders here to "
        "see all ranks.\n",
        run.missing_nodes.size(), run.nodes, run.missing_nodes.front());
  const std::string table = latency_table(run);
  return text + "\n" + (table.empty() ? "No latency was recorded.\n" : table);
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
  return dump({{"format", kRunFormat},
               {"name", run.name},
               {"hook", run.hook},
               {"world_size", run.world_size},
               {"nodes", run.nodes},
               {"missing_nodes", run.missing_nodes},
               {"exit_code", run.exit_code ? Json(*run.exit_code) : Json()},
               {"attempts", run.attempts},
               {"seconds", run.seconds},
               {"root_cause", run.root_cause ? as_json(*run.root_cause) : Json()},
               {"error", run.error.empty() ? Json() : Json(run.error)},
               {"spans", spans}},
              2);
}

}  // namespace ddpd
