#pragma once

#include <map>
#include <string>

#include "metrics/export/distribution.hpp"
#include "metrics/record/families.hpp"

namespace ddpd {

struct SeriesKey {
  Family family;
  std::array<std::string, kMaxLabels> labels;  // valid UTF-8

  auto operator<=>(const SeriesKey&) const = default;
};

/// What one worker has recorded.
struct Measurements {
  std::map<SeriesKey, Distribution> histograms;
  std::map<SeriesKey, uint64_t> scalars;  // as their family's Storage says
  uint64_t series_dropped = 0;
  uint64_t progress_unix_ns = 0;
  uint32_t milestones = 0;

  /// Adds what was recorded later. Series past the limits of one region are dropped and counted.
  Measurements& operator+=(const Measurements& later);
};

/// A scalar in its metric's unit, and back.
double value_of(Family family, uint64_t stored);
uint64_t stored_form(Family family, double value);

/// Of one family, over all its series.
double total_of(const Measurements& measured, Family family);

}  // namespace ddpd
