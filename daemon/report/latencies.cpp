#include "daemon/report/latencies.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "common/duration.hpp"
#include "common/table.hpp"
#include "common/text.hpp"

namespace ddpd {
namespace {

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

}  // namespace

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

std::string title_of(const SeriesKey& key) {
  const FamilyInfo& info = info_of(key.family);
  const std::string_view name = info.name.substr(std::strlen("ddpd_"));
  std::string title(name.substr(0, name.find('_')));
  for (size_t i = 0; i < kMaxLabels && !info.labels[i].empty(); ++i) {
    title += fmt::format(" {}={}", info.labels[i], printable(key.labels[i]));
  }
  return title;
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

}  // namespace ddpd
