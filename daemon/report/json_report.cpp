#include <cmath>

#include "daemon/report/json_forms.hpp"
#include "daemon/report/latencies.hpp"
#include "daemon/report/report.hpp"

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
          {"last_stall", null_if_none(run.last_stall)},
          {"steps", diagnosis.steps},
          {"step_time", {{"overall", breakdown_as_json(diagnosis.overall)}, {"ranks", ranks}}},
          {"bytes_per_second", null_if_none(diagnosis.bytes_per_second)}};
}

}  // namespace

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
                 {"damage", run.damage},
                 {"exit_code", or_null(run.exit_code)},
                 {"attempts", run.attempts},
                 {"seconds", run.seconds},
                 {"root_cause", run.root_cause ? as_json(*run.root_cause) : Json()},
                 {"error", null_if_none(run.error)}};
  report.update(diagnosis_as_json(run));
  report["latencies"] = spans;
  return dump(report, 2);
}

}  // namespace ddpd
