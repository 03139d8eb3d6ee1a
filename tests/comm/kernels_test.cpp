#include "comm/kernels/kernels.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "tests/comm/ranks.hpp"

namespace ddpd {
namespace {

constexpr std::array kScalars{DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16};

class EveryInstructionSet : public testing::TestWithParam<const Kernels*> {
 protected:
  static std::vector<std::byte> stored_as(DType type, const std::vector<float>& values) {
    std::vector<std::byte> stored(values.size() * size_of(type));
    GetParam()->convert(type, stored.data(), DType::kFloat32, values.data(), values.size(), 1);
    return stored;
  }

  static float through(DType type, float value) {
    GetParam()->convert(DType::kFloat32, &value, type, stored_as(type, {value}).data(), 1, 1);
    return value;
  }
};

INSTANTIATE_TEST_SUITE_P(Kernels, EveryInstructionSet,
                         testing::ValuesIn(usable_kernels().begin(), usable_kernels().end()),
                         [](const auto& set) { return set.param->name; });

TEST_P(EveryInstructionSet, RoundsToNearestEvenAndKeepsWhatIsNotFinite) {
  EXPECT_EQ(through(DType::kFloat16, 2049), 2048);
  EXPECT_EQ(through(DType::kFloat16, 2051), 2052);
  EXPECT_EQ(through(DType::kFloat16, 0x1p-24F), 0x1p-24F);
  EXPECT_EQ(through(DType::kFloat16, 1e5), INFINITY);
  EXPECT_EQ(through(DType::kBFloat16, 257), 256);
  EXPECT_EQ(through(DType::kBFloat16, -259), -260);
  for (const DType type : kScalars) {
    EXPECT_EQ(through(type, -INFINITY), -INFINITY);
    EXPECT_TRUE(std::isnan(through(type, std::bit_cast<float>(0x7FFFFFFFU))));
    EXPECT_TRUE(std::isnan(through(type, std::bit_cast<float>(0x7F800001U))));
  }
}

TEST_P(EveryInstructionSet, NoticesOneValueThatIsNotFiniteAtAnyPlace) {
  constexpr size_t kCount = 83;
  const Kernels& run = *GetParam();
  for (const DType type : kScalars) {
    for (size_t place = 0; place <= kCount; ++place) {
      std::vector<float> values(kCount + 1, -60'000);  // the last is beyond what is checked
      values[place] = std::array{INFINITY, -INFINITY, NAN}[place % 3];
      std::vector<std::byte> own = stored_as(type, values);
      const std::vector<std::byte> other = stored_as(type, std::vector<float>(kCount, NAN));
      const std::array terms{Term{other.data(), 1}, Term{own.data(), 1}};
      const bool is_finite = place == kCount;
      ASSERT_EQ(run.all_finite(type, own.data(), kCount), is_finite);
      ASSERT_EQ(run.convert(DType::kFloat32, values.data(), type, own.data(), kCount, 2),
                is_finite);
      ASSERT_EQ(run.sum(type, own.data(), nullptr, terms.data(), terms.size(), kCount), is_finite);
    }
  }
}

TEST_P(EveryInstructionSet, SumsInOrderWithoutFusingAtEveryLength) {
  for (size_t count = 0; count < 150; ++count) {
    std::vector<float> a = random_floats(count, 1);
    const std::vector<float> b = random_floats(count, 2);
    std::vector<float> expected(count);
    double dot = 0;
    for (size_t i = 0; i < count; ++i) {
      const volatile float third = a[i] * static_cast<float>(1.0 / 3);
      const volatile float half = b[i] * 0.5F;
      expected[i] = third + half;
      dot += a[i] * b[i];
    }
    ASSERT_NEAR(GetParam()->dot(a.data(), b.data(), count), dot, 1e-4);
    std::vector<float> copy(count);
    const std::array terms{Term{a.data(), 1.0 / 3}, Term{b.data(), 0.5}};
    GetParam()->sum(DType::kFloat32, a.data(), copy.data(), terms.data(), terms.size(), count);
    ASSERT_EQ(a, expected);
    ASSERT_EQ(copy, expected);
  }
}

TEST_P(EveryInstructionSet, GivesThePortableKernelsBits) {
  constexpr size_t kCount = 1001;
  for (const DType type : kScalars) {
    const auto a = stored_as(type, random_floats(kCount, 3));
    const auto b = stored_as(type, random_floats(kCount, 4));
    const std::array terms{Term{a.data(), 0.3}, Term{b.data(), -7}, Term{a.data(), 1}};
    auto ours = a;
    auto portable = a;
    GetParam()->sum(type, ours.data(), nullptr, terms.data(), terms.size(), kCount);
    usable_kernels().back()->sum(type, portable.data(), nullptr, terms.data(), terms.size(),
                                 kCount);
    EXPECT_EQ(ours, portable);
  }
}

TEST_P(EveryInstructionSet, QuantisingLosesUnderHalfAStepAndKeepsThatInTheResidual) {
  constexpr size_t kCount = 600;
  std::vector<float> gradient = random_floats(kCount, 5);
  std::fill_n(gradient.begin(), Int8Block::kSize, 0.0F);
  std::vector<float> residual(kCount);
  std::vector<float> decoded(kCount);
  std::vector<Int8Block> blocks(3);
  const CompressionError error =
      GetParam()->quantize(blocks.data(), gradient.data(), 2, residual.data(), nullptr, 0, kCount);
  ASSERT_TRUE(GetParam()->dequantize(decoded.data(), blocks.data(), kCount));
  for (size_t i = 0; i < kCount; ++i) {
    ASSERT_NEAR(decoded[i] + residual[i], 2 * gradient[i], 1e-6);
    ASSERT_LE(std::abs(residual[i]), 1.001 / 127);
  }
  EXPECT_NEAR(error.error_squares / GetParam()->dot(residual.data(), residual.data(), kCount), 1,
              1e-3);

  gradient[599] = INFINITY;
  GetParam()->quantize(blocks.data(), gradient.data(), 1, residual.data(), nullptr, 0, kCount);
  EXPECT_FALSE(GetParam()->dequantize(decoded.data(), blocks.data(), kCount));
  EXPECT_TRUE(std::isnan(decoded[599]) && std::isfinite(decoded[300]) &&
              std::isfinite(residual[599]));
}

}  // namespace
}  // namespace ddpd
