#include "comm/transport/two_levels.hpp"

#include <gmock/gmock.h>

#include "comm/compress/int8_sum.hpp"
#include "tests/comm/ranks.hpp"

namespace ddpd {
namespace {

constexpr DType kFloat = DType::kFloat32;

// Runs `body` on a thread for each rank. The link among the leaders is shared memory too.
void on_hosts(const std::vector<size_t>& sizes,
              const std::function<void(TwoLevels&, size_t rank)>& body) {
  const ShmTransport::Layout link{ranks_from(0, sizes.size())};
  const auto link_memory = std::make_shared<SharedMemory>(link.bytes());
  std::latch constructed(static_cast<ptrdiff_t>(std::reduce(sizes.begin(), sizes.end())));
  std::vector<std::jthread> threads;
  for (size_t host = 0; host < sizes.size(); ++host) {
    const ShmTransport::Layout layout{ranks_from(threads.size(), sizes[host]),
                                      /*oversubscribed=*/host % 2 == 0};
    const auto memory = std::make_shared<SharedMemory>(layout.bytes());
    for (size_t place = 0; place < sizes[host]; ++place) {
      threads.emplace_back([&, host, layout, memory, place] {
        TwoLevels levels(
            std::make_unique<ShmTransport>(memory, place, layout),
            place == 0 ? std::make_unique<ShmTransport>(link_memory, host, link) : nullptr);
        levels.set_timeout(std::chrono::minutes(1));
        constructed.arrive_and_wait();
        body(levels, layout.group_ranks[place]);
      });
    }
  }
}

// Whole numbers, whose sum is exact in any order.
std::vector<float> multiples_of(size_t factor, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(factor * (i % 1009));
  return values;
}

TEST(TwoLevels, SumsOverHostsOfUnequalSizes) {
  constexpr size_t kSeveralChunks = (2 * TwoLevels::kChunkBytes / sizeof(float)) + 77;
  on_hosts({3, 1, 2}, [](TwoLevels& levels, size_t rank) {
    for (const size_t count : {size_t{0}, size_t{1}, size_t{4097}, kSeveralChunks}) {
      std::vector<float> data = multiples_of(2, count);
      levels.all_reduce(kFloat, data.data(), count, static_cast<double>(rank + 1) / 2);
      ASSERT_EQ(data, multiples_of(21, count));
    }
  });
}

TEST(TwoLevels, ShowsAValueThatIsNotFiniteOnlyToTheRankThatHadIt) {
  constexpr size_t kCount = (TwoLevels::kChunkBytes / sizeof(float)) + 1000;
  on_hosts({2, 1}, [](TwoLevels& levels, size_t rank) {
    for (size_t culprit = 0; culprit < 3; ++culprit) {
      std::vector<float> data(kCount, 1);
      if (rank == culprit) data.back() = INFINITY;
      size_t shown_up_to = 0;
      levels.all_reduce(
          kFloat, data.data(), kCount, 1,
          [&](size_t first, size_t count, const void*) { shown_up_to = first + count; });
      EXPECT_EQ(shown_up_to, rank == culprit ? kCount : 0);
      EXPECT_TRUE(std::isinf(data.back()));
    }
  });
}

TEST(TwoLevels, CompressesOnceForEachHostAndGivesAllRanksTheSameBits) {
  constexpr size_t kCount = 100'003;
  std::vector<std::vector<float>> results(5);
  std::atomic<int> compressions = 0;
  on_hosts({2, 3}, [&](TwoLevels& levels, size_t rank) {
    std::vector<float>& data = results[rank] = multiples_of(rank + 1, kCount);
    const CompressionStats stats =
        levels.lossy_all_reduce(kFloat, data.data(), kCount, 1, [&](Transport& link, double scale) {
          ++compressions;
          std::vector<float> residual(kCount);
          return Int8Sum().sum(link, data, static_cast<float>(scale), residual, {});
        });
    EXPECT_NEAR(stats.sent_bytes, kCount, kCount / 20.0);
    EXPECT_GT(stats.error.error_squares, 0);
  });
  EXPECT_EQ(compressions, 2);
  EXPECT_THAT(results, testing::Each(results.front()));
  EXPECT_THAT(results.front(),
              testing::Pointwise(testing::FloatNear(15 * 1009 / 100.0), multiples_of(15, kCount)));
}

TEST(TwoLevels, ARankThatLeavesIsAnErrorOnAllHosts) {
  on_hosts({2, 2}, [](TwoLevels& levels, size_t rank) {
    if (rank == 3) return;
    float value = 1;
    EXPECT_THAT([&] { levels.all_reduce(kFloat, &value, 1, 1); },
                testing::ThrowsMessage<LostPeer>(testing::HasSubstr(rank == 2 ? "rank 3 " : "")));
  });
}

TEST(TwoLevels, RanksOfAHostThatDisagreeOnWholeChunksGetAnError) {
  on_hosts({2}, [](TwoLevels& levels, size_t rank) {
    std::vector<float> data((1 + rank) * TwoLevels::kChunkBytes / sizeof(float));
    EXPECT_THAT([&] { levels.all_reduce(kFloat, data.data(), data.size(), 1); },
                testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("different sizes")));
  });
}

}  // namespace
}  // namespace ddpd
