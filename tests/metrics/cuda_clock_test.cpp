#include "metrics/meter/cuda_clock.hpp"

#include <gtest/gtest.h>

#include "tests/metrics/fake_cuda.hpp"

namespace ddpd::meter {
namespace {

TEST(CudaClock, StaysExactForAMonthOnAFewEvents) {
  FakeCuda& cuda = fake_cuda();
  const auto clock = make_cuda_clock(0);
  for (int hour = 0; hour < 30 * 24; ++hour) {
    cuda.enqueued_ms += 3.6e6;
    DeviceClock::Mark from = clock->mark();
    cuda.enqueued_ms += 0.125;
    DeviceClock::Mark to = clock->mark();
    ASSERT_FALSE(clock->read(from).has_value());
    cuda.finished_ms = cuda.enqueued_ms;
    const uint64_t began = clock->read(from).value_or(0);
    ASSERT_EQ(clock->read(to), began + 125'000);
  }
  EXPECT_EQ(cuda.events.size(), 3U);
  EXPECT_EQ(std::tie(cuda.misuses, cuda.contexts, cuda.capture_mode), std::tuple(0, 0, 0));
  cuda.is_capturing = true;
  EXPECT_EQ(clock->mark(), nullptr);
  EXPECT_THROW(make_cuda_clock(1), std::runtime_error);
}

}  // namespace
}  // namespace ddpd::meter
