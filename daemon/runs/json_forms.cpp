#include "daemon/runs/json_forms.hpp"

#include <algorithm>

namespace ddpd {
namespace {

std::optional<SeriesKey> key_from(const Json& json) {
  const auto* info =
      std::ranges::find(kFamilies, json.at("metric").get<std::string>(), &FamilyInfo::name);
  if (info == kFamilies.end()) return std::nullopt;
  SeriesKey key{static_cast<Family>(info - kFamilies.begin())};
  for (size_t i = 0; i < kMaxLabels && !info->labels[i].empty(); ++i) {
    key.labels[i] = json.at("labels").value(info->labels[i], "");
  }
  return key;
}

// Buckets are stored by their bounds, so that a release with other buckets can still read them.
Json histogram_as_json(const SeriesKey& key, const Distribution& distribution) {
  Json counts = Json::array();
  for (size_t i = 0; i < buckets::kCount; ++i) {
    if (distribution.counts[i] > 0) counts.push_back({buckets::kBounds[i], distribution.counts[i]});
  }
  Json json = as_json(key);
  json.update({{"sum_ns", distribution.sum},
               {"sum_of_squares", distribution.sum_of_squares},
               {"min_ns", distribution.min},
               {"max_ns", distribution.max},
               {"buckets", counts}});
  return json;
}

Distribution distribution_from(const Json& json) {
  Distribution distribution{.sum = json.at("sum_ns"),
                            .sum_of_squares = json.at("sum_of_squares"),
                            .min = json.at("min_ns"),
                            .max = json.at("max_ns")};
  for (const Json& bucket : json.at("buckets")) {
    distribution.counts[buckets::index_of(bucket.at(0))] += bucket.at(1).get<uint64_t>();
  }
  return distribution;
}

// The columns of a stored StepLog block. Add new columns at the end.
constexpr std::array<const char*, region::kStepParts + 1> kBlockColumns{"count",
                                                                        "whole_ns",
                                                                        "forward_ns",
                                                                        "backward_ns",
                                                                        "gradients_ns",
                                                                        "buffers_ns",
                                                                        "script_ns",
                                                                        "starved_ns",
                                                                        "forward_host_excess_ns",
                                                                        "backward_host_excess_ns",
                                                                        "rest_host_excess_ns",
                                                                        "host_in_hooks_ns",
                                                                        "model_ns",
                                                                        "data_ns",
                                                                        "optimizer_ns",
                                                                        "gc_ns",
                                                                        "checkpoint_ns",
                                                                        "samples",
                                                                        "buckets",
                                                                        "bucket_latency_ns"};

Json log_as_json(const StepLog& log) {
  Json blocks = Json::array();
  for (const Steps& block : log.blocks()) {
    Json& row = blocks.emplace_back(Json::array({block.count}));
    for (const uint64_t part : block.ns) row.push_back(part);
  }
  return {{"stride", log.stride()}, {"columns", kBlockColumns}, {"blocks", blocks}};
}

StepLog log_from(const Json& json) {
  StepLog log;
  log.coarsen(json.at("stride"));
  uint64_t first = 0;
  for (const Json& row : json.at("blocks")) {
    Steps block{.count = row.at(0)};
    for (size_t part = 0; part < block.ns.size() && part + 1 < row.size(); ++part)
      block.ns[part] = row.at(part + 1);
    log.add(first, block);
    first += json.at("stride").get<uint64_t>();
  }
  return log;
}

// In the order of RootCause::Kind.
constexpr std::array kCauseKinds{"exit",        "stall",      "node_lost", "mismatch",
                                 "no_progress", "non_finite", "diverged"};

// Returns the enumerator whose name `json` is, or else `otherwise`.
template <typename Enum, size_t Size>
Enum enum_from(const Json& json, const std::array<const char*, Size>& names, Enum otherwise) {
  const auto found = std::ranges::find(names, json.get<std::string>());
  return found != names.end() ? static_cast<Enum>(found - names.begin()) : otherwise;
}

}  // namespace

const char* name_of(RootCause::Kind kind) {
  const auto index = static_cast<size_t>(kind);
  return index < kCauseKinds.size() ? kCauseKinds[index] : "stall";
}

Json as_json(const RootCause& cause) {
  const char* kind = cause.signal != 0 ? "signal" : "exit";
  if (cause.kind != RootCause::Kind::kProcess) kind = name_of(cause.kind);
  return {{"rank", cause.id.is_server ? Json() : Json(cause.id.index)},
          {"server", cause.id.is_server ? Json(cause.id.index) : Json()},
          {"host", cause.host},
          {"node", cause.node},
          {"kind", kind},
          {"attempt", cause.attempt},
          {"exit_code", cause.exit_code},
          {"signal", null_if_none(cause.signal)},
          {"hung", cause.hung},
          {"out_of_memory", cause.out_of_memory},
          {"left_early", cause.left_early},
          {"last_lines", cause.last_lines},
          {"detail", null_if_none(cause.detail)},
          {"certain", cause.is_certain}};
}

RootCause root_cause_from(const Json& json) {
  const bool is_server = json.at("rank").is_null();
  return {.kind = enum_from(json.at("kind"), kCauseKinds, RootCause::Kind::kProcess),
          .id = {is_server, json.at(is_server ? "server" : "rank")},
          .node = json.value("node", 0),
          .host = json.at("host"),
          .attempt = json.at("attempt"),
          .exit_code = json.at("exit_code"),
          .signal = none_if_null<int>(json.at("signal")),
          .hung = json.at("hung"),
          .out_of_memory = json.at("out_of_memory"),
          .left_early = json.at("left_early"),
          .last_lines = json.at("last_lines"),
          .detail = none_if_null<std::string>(json.at("detail")),
          .is_certain = json.value("certain", true)};
}

Json as_json(const Straggler& straggler) {
  return {{"rank", straggler.rank},          {"phase", straggler.phase_name()},
          {"cause", straggler.cause_name()}, {"excess", straggler.excess},
          {"ratio", straggler.ratio},        {"by_forward_alone", straggler.is_by_forward_alone}};
}

Json as_json(const Episode& episode) {
  Json json = as_json(episode.straggler);
  json.update({{"host", episode.host},
               {"attempt", episode.attempt},
               {"first_step", episode.first_step},
               {"last_step", episode.last_step},
               {"seconds_lost", episode.seconds_lost},
               {"ended", episode.is_over}});
  return json;
}

Episode episode_from(const Json& json) {
  const auto seconds = [&json](const char* key) {
    return in_seconds(duration_from_json(json.at(key)));
  };
  return {
      .straggler = {.rank = json.at("rank"),
                    .cause = enum_from(json.at("cause"), Straggler::kCauseNames, Straggler::kOther),
                    .excess = seconds("excess"),
                    .ratio = json.at("ratio"),
                    .is_by_forward_alone = json.at("by_forward_alone")},
      .host = json.at("host"),
      .attempt = json.at("attempt"),
      .first_step = json.at("first_step"),
      .last_step = json.at("last_step"),
      .seconds_lost = seconds("seconds_lost"),
      .is_over = json.at("ended")};
}

Json as_json(const Finding& finding) {
  return {{"kind", Finding::kKindNames[finding.kind]},
          {"ranks", finding.ranks},
          {"certain", finding.singles_out_ranks},
          {"attempt", finding.attempt},
          {"step", finding.step},
          {"model", finding.model},
          {"parameter", null_if_none(finding.parameter)},
          {"detail", finding.detail}};
}

Finding finding_from(const Json& json) {
  return {.kind = enum_from(json.at("kind"), Finding::kKindNames, Finding::kDiverged),
          .ranks = json.at("ranks"),
          .singles_out_ranks = json.at("certain"),
          .attempt = json.at("attempt"),
          .step = json.at("step"),
          .model = json.at("model"),
          .parameter = none_if_null<std::string>(json.at("parameter")),
          .detail = json.at("detail")};
}

Json as_json(const Resume& resume) {
  return {{"attempt", resume.attempt},    {"step", resume.step},
          {"source", resume.source},      {"path", null_if_none(resume.path)},
          {"exact", resume.lost.empty()}, {"lost", resume.lost},
          {"refused", resume.refused}};
}

Resume resume_from(const Json& json) {
  return {.attempt = json.at("attempt"),
          .step = json.at("step"),
          .source = json.at("source"),
          .path = none_if_null<std::string>(json.at("path")),
          .lost = json.at("lost"),
          .refused = json.at("refused")};
}

Json as_json(const SavedCheckpoint& checkpoint) {
  return {{"step", checkpoint.step},
          {"path", checkpoint.path},
          {"reason", checkpoint.reason},
          {"error", null_if_none(checkpoint.error)},
          {"seconds", checkpoint.seconds}};
}

SavedCheckpoint saved_checkpoint_from(const Json& json) {
  return {.step = json.at("step"),
          .path = json.at("path"),
          .reason = json.at("reason"),
          .error = none_if_null<std::string>(json.at("error")),
          .seconds = json.at("seconds")};
}

Json as_json(const Resize& resize) {
  return {{"attempt", resize.attempt},
          {"previous_world_size", resize.previous_world_size},
          {"world_size", resize.world_size},
          {"nodes", resize.nodes}};
}

Resize resize_from(const Json& json) {
  return {.attempt = json.at("attempt"),
          .previous_world_size = json.at("previous_world_size"),
          .world_size = json.at("world_size"),
          .nodes = json.at("nodes")};
}

Json as_json(const SeriesKey& key) {
  Json labels = Json::object();
  for (const auto& [name, value] : named_labels(key)) labels[name] = value;
  return {{"metric", info_of(key.family).name}, {"labels", labels}};
}

Json as_json(const std::vector<WorkerSnapshot>& workers) {
  Json list = Json::array();
  for (const WorkerSnapshot& worker : workers) {
    Json histograms = Json::array();
    for (const auto& [key, distribution] : worker.measured.histograms) {
      histograms.push_back(histogram_as_json(key, distribution));
    }
    Json scalars = Json::array();
    for (const auto& [key, stored] : worker.measured.scalars) {
      Json& scalar = scalars.emplace_back(as_json(key));
      scalar["value"] = value_of(key.family, stored);
    }
    list.push_back({{"rank", worker.rank},
                    {"clock", kTimingNames[static_cast<size_t>(timing_of(worker))]},
                    {"series_dropped", worker.measured.series_dropped},
                    {"histograms", histograms},
                    {"scalars", scalars},
                    {"steps", log_as_json(worker.steps)}});
    if (worker.shortest_waits.end() > 0)
      list.back()["shortest_waits"] = log_as_json(worker.shortest_waits);
  }
  return list;
}

WorkerSnapshot worker_from(const Json& json) {
  WorkerSnapshot worker{json.at("rank")};
  worker.steps = log_from(json.at("steps"));
  if (json.contains("shortest_waits")) worker.shortest_waits = log_from(json.at("shortest_waits"));
  Measurements& measured = worker.measured;
  measured.series_dropped = json.at("series_dropped");
  const std::string clock = json.value("clock", "host");
  if (clock != "host")
    measured.milestones = clock == "device" ? region::kTimesDevice : region::kTimesLaunches;
  for (const Json& series : json.at("histograms")) {
    if (const auto key = key_from(series)) measured.histograms[*key] += distribution_from(series);
  }
  for (const Json& series : json.at("scalars")) {
    const auto key = key_from(series);
    if (key && !series.at("value").is_null())
      measured.scalars[*key] = stored_form(key->family, series.at("value"));
  }
  return worker;
}

}  // namespace ddpd
