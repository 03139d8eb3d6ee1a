#include "metrics/export/distribution.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/seeded.hpp"

namespace ddpd {
namespace {

TEST(Buckets, TheLookupAgreesWithASearchAtEveryBound) {
  const auto search = [](uint64_t value) -> size_t {
    return std::ranges::lower_bound(buckets::kBounds, value) - buckets::kBounds.begin();
  };
  for (const uint64_t bound : buckets::kBounds) {
    for (const uint64_t value : {bound - 1, bound, bound + 1})
      ASSERT_EQ(buckets::index_of(value), search(value));
  }
  auto random = seeded(5);
  for (int trial = 0; trial < 100'000; ++trial) {
    const uint64_t value = random() >> (random() % 64);
    ASSERT_EQ(buckets::index_of(value), search(value)) << value;
  }
}

TEST(Distribution, QuantilesAreCloseFromMicrosecondsToMinutes) {
  auto random = seeded(6);
  for (const double typical : {2e4, 3e6, 5e10}) {
    std::lognormal_distribution<double> draw(std::log(typical), 0.7);
    std::vector<uint64_t> values(5000);
    Distribution distribution;
    for (uint64_t& value : values) {
      value = static_cast<uint64_t>(draw(random));
      ++distribution.counts[buckets::index_of(value)];
    }
    std::ranges::sort(values);
    distribution.min = values.front();
    distribution.max = values.back();
    EXPECT_NEAR(distribution.quantile(0.5) / static_cast<double>(values[2500]), 1, 0.05);
    EXPECT_NEAR(distribution.quantile(0.99) / static_cast<double>(values[4950]), 1, 0.05);
  }
}

}  // namespace
}  // namespace ddpd
