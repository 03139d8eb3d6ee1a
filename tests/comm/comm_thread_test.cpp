#include "comm/c10d/comm_thread.hpp"

#include <gmock/gmock.h>

#include <future>
#include <numeric>

namespace ddpd {
namespace {

bool becomes_ready(std::promise<void>& promise) {
  return promise.get_future().wait_for(std::chrono::minutes(1)) == std::future_status::ready;
}

TEST(CommThread, RunsHeldTasksItselfIfNobodyComesForThem) {
  std::promise<void> done;
  CommThread thread([] {});
  thread.post(
      [&] {
        EXPECT_TRUE(CommThread::is_this_thread());
        done.set_value();
      },
      /*held=*/true);
  EXPECT_TRUE(becomes_ready(done));
}

TEST(CommThread, RunsEachTaskOnceAndInOrderWhicheverThreadTakesIt) {
  std::vector<int> order;
  int on_caller = 0;
  CommThread thread([] {});
  for (int step = 0; step < 300; ++step) {
    for (int task = 0; task < 3; ++task) {
      thread.post(
          [&, number = (3 * step) + task] {
            order.push_back(number);
            on_caller += CommThread::is_this_thread() ? 0 : 1;
          },
          /*held=*/(step + task) % 5 != 0);
    }
    thread.run_held_tasks_here();
    while (step % 2 == 0 && !thread.is_idle()) std::this_thread::yield();
  }
  std::promise<void> done;
  thread.post([&] { done.set_value(); }, /*held=*/false);
  ASSERT_TRUE(becomes_ready(done));

  std::vector<int> expected(900);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
  EXPECT_GT(on_caller, 0);
}

}  // namespace
}  // namespace ddpd
