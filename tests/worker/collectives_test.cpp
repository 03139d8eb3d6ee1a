#include <gtest/gtest.h>

#include "ddpd/ddpd.hpp"

namespace ddpd {
namespace {

// Rank r has r rows, so rank 0 has none, and they are not contiguous.
at::Tensor rows_of(int64_t rank) {
  return (at::arange(2 * rank, at::kDouble) + (10 * rank)).view({2, rank}).t();
}

TEST(Collectives, AllGatherConcatenatesUnevenRowsAndSumsTheirGradient) {
  const auto [ranks, rank] = init_distributed();
  const at::Tensor x = rows_of(rank).requires_grad_();
  const at::Tensor all = all_gather(x);
  std::vector<at::Tensor> parts;
  parts.reserve(ranks);
  for (int r = 0; r < ranks; ++r) parts.push_back(rows_of(r));
  EXPECT_TRUE(all.equal(at::cat(parts)));

  (all.square().sum() * (rank + 1)).backward();
  EXPECT_TRUE(x.grad().equal(rows_of(rank) * ranks * (ranks + 1)));
  EXPECT_TRUE(x.equal(rows_of(rank)));
}

TEST(Collectives, AllReducePassesTheGradientThrough) {
  const auto [ranks, rank] = init_distributed();
  const at::Tensor x = at::full({3}, rank + 1, at::kDouble).requires_grad_();
  const at::Tensor sum = all_reduce_sum(x);
  const at::Tensor mean = all_reduce_mean(x);
  EXPECT_DOUBLE_EQ(sum[0].item<double>(), ranks * (ranks + 1) / 2.0);
  EXPECT_DOUBLE_EQ(mean[0].item<double>(), (ranks + 1) / 2.0);
  ((2 * sum) + (5 * mean)).sum().backward();
  EXPECT_TRUE(x.grad().eq(7).all().item<bool>());
  EXPECT_TRUE(x.eq(rank + 1).all().item<bool>());
}

}  // namespace
}  // namespace ddpd
