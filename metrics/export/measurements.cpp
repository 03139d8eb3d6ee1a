#include "metrics/export/measurements.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "protocol/region.hpp"

namespace ddpd {

std::vector<std::pair<std::string, std::string>> named_labels(const SeriesKey& key) {
  std::vector<std::pair<std::string, std::string>> labels;
  const auto& names = info_of(key.family).labels;
  for (size_t i = 0; i < kMaxLabels && !names[i].empty(); ++i)
    labels.emplace_back(names[i], key.labels[i]);
  return labels;
}

Measurements& Measurements::operator+=(const Measurements& later) {
  uint64_t dropped = later.series_dropped;
  auto spans = static_cast<size_t>(std::ranges::count_if(
      histograms, [](const auto& series) { return series.first.family == Family::kSpanDuration; }));
  for (const auto& [key, distribution] : later.histograms) {
    const bool fits = histograms.contains(key) ||
                      (histograms.size() < region::kMaxHistograms &&
                       (key.family != Family::kSpanDuration || spans++ < region::kMaxSpanSeries));
    if (fits) {
      histograms[key] += distribution;
    } else {
      dropped = saturating_sum(dropped, 1);
    }
  }
  const auto is_info = [](const auto& series) {
    return series.first.family == Family::kWorkerInfo;
  };
  if (std::ranges::any_of(later.scalars, is_info)) std::erase_if(scalars, is_info);  // a new GPU
  for (const auto& [key, value] : later.scalars) {
    if (scalars.contains(key) || scalars.size() < region::kMaxScalars) {
      uint64_t& total = scalars[key];
      total = info_of(key.family).storage == Storage::kGauge ? value : saturating_sum(total, value);
    } else {
      dropped = saturating_sum(dropped, 1);
    }
  }
  series_dropped = saturating_sum(series_dropped, dropped);
  progress_unix_ns = std::max(progress_unix_ns, later.progress_unix_ns);
  milestones |= later.milestones;
  return *this;
}

double value_of(Family family, uint64_t stored) {
  const Storage storage = info_of(family).storage;
  if (storage == Storage::kGauge) return std::bit_cast<double>(stored);
  return static_cast<double>(stored) / (storage == Storage::kTimeCounter ? 1e9 : 1);
}

double total_of(const Measurements& measured, Family family) {
  double total = 0;
  for (const auto& [key, stored] : measured.scalars) {
    if (key.family == family) total += value_of(family, stored);
  }
  return total;
}

uint64_t stored_form(Family family, double value) {
  if (info_of(family).storage == Storage::kGauge) return std::bit_cast<uint64_t>(value);
  const double units = std::round(value / value_of(family, 1));
  return units >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(std::max(units, 0.0));
}

}  // namespace ddpd
