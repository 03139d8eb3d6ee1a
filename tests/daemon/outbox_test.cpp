#include "daemon/loop/outbox.hpp"

#include <gtest/gtest.h>

#include <future>

namespace ddpd {
namespace {

using namespace std::chrono_literals;

TEST(Outbox, WritesInOrder) {
  Outbox outbox;
  std::string written;
  for (const char c : std::string("abc"))
    ASSERT_TRUE(outbox.post(Outbox::Lane::kBulk, 1, [&written, c] { written += c; }));
  ASSERT_TRUE(outbox.flush(60s));
  EXPECT_EQ(written, "abc");
}

TEST(Outbox, AStuckWriteHoldsNobodyUpAndLeavesRoomForOurOwnRecords) {
  Outbox outbox;
  std::promise<void> unstick;
  outbox.post(Outbox::Lane::kBulk, 0, [stuck = unstick.get_future().share()] { stuck.wait(); });
  int accepted = 0;
  while (accepted < 100 && outbox.post(Outbox::Lane::kBulk, 1 << 20, [] {})) ++accepted;
  EXPECT_EQ(accepted, 4);
  EXPECT_TRUE(outbox.post(Outbox::Lane::kReserved, 100, [] {}));

  EXPECT_FALSE(outbox.flush(1s));
  EXPECT_FALSE(outbox.is_busy());
  unstick.set_value();
  EXPECT_TRUE(outbox.flush(60s));
}

}  // namespace
}  // namespace ddpd
