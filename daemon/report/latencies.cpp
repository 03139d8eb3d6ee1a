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

std::map<SeriesKey, RankHistograms> histograms_of(const RunRecord& run) {
  std::map<SeriesKey, RankHistograms> histograms;
  for (const WorkerSnapshot& worker : run.workers) {
    for (const auto& [key, distribution] : worker.measured.histograms) {
      if (distribution.count() == 0) continue;
      histograms[key].ranks.emplace_back(worker.rank, &distribution);
      histograms[key].overall += distribution;
    }
  }
  return histograms;
}

std::string title_of(const SeriesKey& key) {
  const std::string_view name = info_of(key.family).name.substr(std::strlen("ddpd_"));
  std::string title(name.substr(0, name.find('_')));
  for (const auto& [label, value] : named_labels(key))
    title += fmt::format(" {}={}", label, printable(value));
  return title;
}

std::string latency_table(const RunRecord& run) {
  auto histograms = histograms_of(run);
  // Leave out the collectives of start-up and exit.
  std::erase_if(histograms, [](const auto& entry) {
    constexpr size_t kMinCallsPerRank = 8;
    return entry.first.family == Family::kCollectiveDuration &&
           entry.second.overall.count() < kMinCallsPerRank * entry.second.ranks.size();
  });
  if (histograms.empty()) return "";
  std::vector<Row> rows{
      {"  rank", "count", "min", "max", "mean", "variance (ms^2)", "stddev", "p50", "p99"}};
  for (const auto& [key, histogram] : histograms) {
    rows.push_back({title_of(key)});
    for (const auto& [rank, distribution] : histogram.ranks)
      rows.push_back(row_of(rank, *distribution));
    rows.push_back(row_of("all", histogram.overall));
  }
  return render_table(rows, 1);
}

}  // namespace ddpd
