#include <gmock/gmock.h>

#include <cmath>

#include "hooks/algorithms/error_feedback.hpp"
#include "hooks/algorithms/int8_sum.hpp"
#include "hooks/algorithms/low_rank_sum.hpp"
#include "tests/hooks/ranks.hpp"

namespace ddpd {
namespace {

constexpr size_t kRows = 41;
constexpr size_t kColumns = 37;
constexpr size_t kLength = (kRows * kColumns) + 5;
constexpr std::array<char, 3> kKeys{};
constexpr std::array kMatrixAndBias{Segment{kKeys.data(), kRows, kRows * kColumns},
                                    Segment{&kKeys[1], 1, 5}};

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b[i], 2);
  return std::sqrt(squares);
}

// What was delivered plus what all ranks still owe is what went in, after any number of steps.
void expect_nothing_is_lost_for_good(const std::function<std::unique_ptr<Compressor>()>& make) {
  on_ranks(3, [&](Transport& transport) {
    const auto compressor = make();
    std::vector<float> residual(kLength);
    std::vector<float> given(kLength);
    std::vector<float> delivered(kLength);
    for (size_t step = 0; step < 10; ++step) {
      std::vector<float> gradient = random_floats(kLength, (step * 3) + transport.rank());
      for (size_t i = 0; i < kLength; ++i) given[i] += gradient[i] / 2;
      const Compression result =
          compressor->sum(transport, gradient, 0.5, residual, kMatrixAndBias);
      EXPECT_LT(result.sent_bytes, kLength * sizeof(float) / 3);
      EXPECT_TRUE(result.loss.lost > 0 && result.loss.lost < result.loss.whole);
      for (size_t i = 0; i < kLength; ++i) delivered[i] += gradient[i];
    }
    transport.sum(Scalar::kFloat32, given.data(), kLength, 1);
    transport.sum(Scalar::kFloat32, residual.data(), kLength, 1);
    EXPECT_GT(distance(delivered, given), 0.01);
    for (size_t i = 0; i < kLength; ++i) delivered[i] += residual[i];
    EXPECT_LT(distance(delivered, given), 0.001);
  });
}

TEST(Int8Sum, LosesNothingForGood) {
  expect_nothing_is_lost_for_good([] { return std::make_unique<Int8Sum>(); });
}

TEST(Int8Sum, ABucketOfSeveralChunksIsSummedInEveryPlace) {
  constexpr size_t kCount = (7 * Int8Sum::kSliceBlocks * Int8Block::kSize) + 77;
  on_ranks(3, [](Transport& transport) {
    std::vector<float> found = random_floats(kCount, transport.rank());
    std::vector<float> exact = found;
    std::vector<float> residual(kCount);
    Int8Sum().sum(transport, found, 1, residual, {});
    transport.sum(Scalar::kFloat32, exact.data(), kCount, 1);
    EXPECT_TRUE(
        std::ranges::equal(found, exact, [](float a, float b) { return std::abs(a - b) < 0.03; }));
  });
}

TEST(LowRankSum, LosesNothingForGood) {
  for (const size_t rank : {2, 6}) {
    expect_nothing_is_lost_for_good(
        [rank] { return std::make_unique<LowRankSum>(LowRankSum::Options{.rank = rank}); });
  }
}

// Three diagonal entries of falling size: the best of rank 1 is the first alone.
std::vector<float> diagonal() {
  std::vector<float> matrix(kLength);
  for (const size_t i : {0, 1, 2}) matrix[i * (kColumns + 1)] = 4.0F / static_cast<float>(1U << i);
  return matrix;
}

TEST(LowRankSum, TheWarmStartConvergesEvenAfterZerosAndNan) {
  on_ranks(1, [](Transport& transport) {
    LowRankSum compressor({.rank = 1});
    const auto step = [&](std::vector<float> gradient) {
      std::vector<float> residual(kLength);
      const bool finite =
          compressor.sum(transport, gradient, 1, residual, kMatrixAndBias).is_finite;
      return std::pair(gradient, finite);
    };
    EXPECT_EQ(step(std::vector<float>(kLength)), std::pair(std::vector<float>(kLength), true));
    EXPECT_FALSE(step(std::vector<float>(kLength, NAN)).second);
    for (int i = 0; i < 15; ++i) step(diagonal());
    std::vector<float> best(kLength);
    best[0] = 4;
    EXPECT_LT(distance(step(diagonal()).first, best), 1e-3);
  });
}

TEST(ErrorFeedback, AResidualFollowsItsParameterIntoNewBuckets) {
  const Segment a{kKeys.data(), 1, 2};
  const Segment b{&kKeys[1], 1, 1};
  const Segment c{&kKeys[2], 1, 1};
  ErrorFeedback feedback;
  std::ranges::copy(std::array{1.F, 2.F, 3.F, 4.F},
                    feedback.residual_of(std::array{a, b, c}, 0).begin());
  EXPECT_THAT(feedback.residual_of(std::array{c, a}, 1), testing::ElementsAre(4, 1, 2));
  EXPECT_THAT(feedback.residual_of(std::array{b}, 1), testing::ElementsAre(3));

  feedback.discard(1);
  EXPECT_THAT(feedback.residual_of(std::array{b}, 2), testing::ElementsAre(0));
  EXPECT_THAT(feedback.residual_of(std::array{a, c}, 2), testing::ElementsAre(0, 0, 0));
}

}  // namespace
}  // namespace ddpd
