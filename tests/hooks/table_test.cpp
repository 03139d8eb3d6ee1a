#include "hooks/server/table.hpp"

#include <gtest/gtest.h>

#include "tests/hooks/ranks.hpp"

namespace ddpd::rpc {
namespace {

Request floats(size_t count, bool on_arrival = false) {
  return {.count = count, .type = Scalar::kFloat32, .on_arrival = on_arrival};
}

TEST(Table, BatchAddsInRankOrderAndOnArrivalAsTheyCome) {
  constexpr std::array kValues{1e8F, -1e8F, 1.0F};
  for (const bool on_arrival : {false, true}) {
    Table table(3);
    std::shared_ptr<Round> round;
    for (const int rank : {2, 1, 0}) {
      round = table.join({.rank = rank}, floats(1, on_arrival));
      EXPECT_FALSE(round->is_done(0));
      round->add(rank, 0, {&kValues[rank], 1});
    }
    round->wait(0);
    EXPECT_EQ(*reinterpret_cast<const float*>(round->dense_result(0).data()), on_arrival ? 0 : 1);
  }
}

TEST(Table, RoundsOfSeveralPiecesDoNotMixUnderConcurrentRanks) {
  constexpr size_t kCount = (kPieceBytes / sizeof(float)) + 3;
  Table table(3);
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int rank = 0; rank < 3; ++rank) {
    threads.emplace_back([&table, rank] {
      for (int step = 0; step < 10; ++step) {
        std::vector<float> gradient(kCount, static_cast<float>(step));
        const auto round = table.join({.rank = rank}, floats(kCount, step % 2 == 0));
        ASSERT_EQ(round->pieces(), 2);
        for (const size_t piece : {0, 1}) {
          round->add(rank, piece,
                     {round->piece_of(std::as_writable_bytes(std::span(gradient)), piece).data(),
                      rank + 1.0});
        }
        for (const size_t piece : {0, 1}) {
          round->wait(piece);
          EXPECT_EQ(*reinterpret_cast<const float*>(round->dense_result(piece).data()), 6 * step);
        }
      }
    });
  }
}

TEST(Table, ARankThatLeavesFailsThoseWhoWaitForIt) {
  Table table(2);
  const float value = 1;
  const auto round = table.join({.rank = 0}, floats(1));
  round->add(0, 0, {&value, 1});
  EXPECT_THROW(table.join({.rank = 1}, floats(2)), std::runtime_error);
  const std::jthread leaver([&] { table.abandon(); });
  EXPECT_THROW(round->wait(0), LostPeer);
}

}  // namespace
}  // namespace ddpd::rpc
