#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace ddpd {

struct Estimate {
  double mean = 0;
  double error = 0;  // the standard error of `mean`
  double median = 0;
  size_t count = 0;
};

/// Returns the winsorized mean. The lowest and highest 10% of the values are clamped, so that
/// warm-up or an occasional evaluation does not move it.
inline Estimate winsorized(std::vector<double> values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  const size_t cut = (values.size() + 5) / 10;
  const double low = values[cut];
  const double high = values[values.size() - 1 - cut];
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  double squares = 0;
  for (double& value : values) sum += value = std::clamp(value, low, high);
  for (const double value : values) squares += std::pow(value - (sum / count), 2);
  return {.mean = sum / count,
          .error = std::sqrt(squares) / (count - (2 * static_cast<double>(cut))),
          .median = values[(values.size() - 1) / 2],
          .count = values.size()};
}

/// Returns how many standard errors a winsorized mean of `count` values exceeds as rarely as a
/// normal variable exceeds `sigmas`. It approximates Student's t, and needs at least 8 values.
inline double as_rare_as(double sigmas, size_t count) {
  const double freedom = (0.8 * static_cast<double>(count)) - 1;
  return std::sqrt(freedom * std::expm1(sigmas * sigmas / (freedom - 0.5)));
}

}  // namespace ddpd
