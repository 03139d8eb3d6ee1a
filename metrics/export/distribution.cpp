#include "metrics/export/distribution.hpp"

#include <algorithm>
#include <numeric>

namespace ddpd {

uint64_t Distribution::count() const {
  return std::accumulate(counts.begin(), counts.end(), uint64_t{0}, saturating_sum);
}

double Distribution::mean() const {
  return static_cast<double>(sum) / static_cast<double>(std::max<uint64_t>(count(), 1));
}

double Distribution::variance() const {
  const auto n = static_cast<double>(count());
  return n < 2 ? 0 : std::max(0.0, (sum_of_squares - (n * mean() * mean())) / (n - 1));
}

double Distribution::quantile(double fraction) const {
  double remaining = fraction * static_cast<double>(count());
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto here = static_cast<double>(counts[i]);
    if (here > 0 && remaining <= here) {
      const auto low = static_cast<double>(std::max(i == 0 ? 0 : buckets::kBounds[i - 1], min));
      const auto high = static_cast<double>(std::min(buckets::kBounds[i], max));
      return low + ((high - low) * remaining / here);
    }
    remaining -= here;
  }
  return static_cast<double>(max);
}

Distribution& Distribution::operator+=(const Distribution& other) {
  std::ranges::transform(counts, other.counts, counts.begin(), saturating_sum);
  sum = saturating_sum(sum, other.sum);
  sum_of_squares += other.sum_of_squares;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  return *this;
}

}  // namespace ddpd
