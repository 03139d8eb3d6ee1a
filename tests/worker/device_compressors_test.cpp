// The compressors for GPUs, on whichever device this rank has.
#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>

#include "ddpd/ddpd.hpp"
#include "hooks/channel/tensors.hpp"
#include "hooks/device/compressors.hpp"

namespace ddpd {
namespace {

class DeviceCompressor : public testing::TestWithParam<bool> {
 protected:
  at::Tensor gradient_of(int of_rank) const {
    return at::randn({1437}, at::detail::createCPUGenerator(of_rank)).to(local_device());
  }

  // One step, with the parameters in that order.
  at::Tensor reduce(const at::Tensor& gradient, bool reversed = false) {
    std::vector<at::Tensor> order = parameters_;
    std::vector<at::Tensor> parts = gradient.split_with_sizes({1200, 0, 37, 200});
    if (reversed) {
      std::ranges::reverse(order);
      std::ranges::reverse(parts);
    }
    at::Tensor bucket = at::cat(parts);
    facts = feedback_.sum(*default_group(), bucket, 1.0 / world.world_size, segments_of(order),
                          step_++);
    if (!reversed) return bucket;
    parts = bucket.split_with_sizes({200, 37, 0, 1200});
    std::ranges::reverse(parts);
    return at::cat(parts);
  }

  World world = init_distributed();
  Compression facts;

 private:
  std::vector<at::Tensor> parameters_{at::empty({40, 30}), at::empty({0, 3}), at::empty({37}),
                                      at::empty({10, 20})};
  device::Feedback feedback_{GetParam() ? device::make_int8_sum()
                                        : device::make_low_rank_sum({.rank = 2})};
  uint64_t step_ = 0;
};

TEST_P(DeviceCompressor, FeedbackMakesUpForWhatStepsLoseThoughBucketsAreRebuilt) {
  constexpr int kSteps = 300;
  at::Tensor mean = gradient_of(0);
  for (int rank = 1; rank < world.world_size; ++rank) mean += gradient_of(rank);
  mean /= world.world_size;
  const at::Tensor first = reduce(gradient_of(world.rank));
  at::Tensor total = first.clone();
  for (int step = 1; step < kSteps; ++step) total += reduce(gradient_of(world.rank), step % 7 == 0);

  const auto error_of = [&mean](const at::Tensor& found) {
    return ((found - mean).norm() / mean.norm()).item<double>();
  };
  EXPECT_LT(error_of(first), GetParam() ? 0.02 : 1);
  EXPECT_LT(error_of(total / kSteps), error_of(first) / 15);
  EXPECT_TRUE(all_gather(total.unsqueeze(0)).eq(total).all().item<bool>());
  EXPECT_LT(facts.sent_bytes, mean.nbytes() / 3);
  EXPECT_GT(facts.loss.lost, 0);
}

TEST_P(DeviceCompressor, AnOverflowReachesAllRanksAndLeavesNothingBehind) {
  const at::Tensor spoilt = gradient_of(world.rank);
  if (world.rank == 0) spoilt[5] = std::numeric_limits<float>::infinity();
  EXPECT_FALSE(reduce(spoilt).isfinite().all().item<bool>());
  EXPECT_EQ(reduce(at::zeros_like(spoilt)).count_nonzero().item<int64_t>(), 0);
  const at::Tensor after = reduce(gradient_of(world.rank));
  EXPECT_TRUE(after.isfinite().all().item<bool>());
  EXPECT_GT(after.narrow(0, 0, 1200).norm().item<double>(), 1);
}

INSTANTIATE_TEST_SUITE_P(IsInt8, DeviceCompressor, testing::Bool());

}  // namespace
}  // namespace ddpd
