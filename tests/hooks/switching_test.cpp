#include <gmock/gmock.h>

#include <deque>
#include <set>
#include <thread>

#include "hooks/switching/chair.hpp"
#include "hooks/switching/voter.hpp"
#include "tests/seeded.hpp"

namespace ddpd::switching {
namespace {

using testing::HasSubstr;
using Verdict = Chair::Verdict;

// A worker with one model, which remembers the hook of each of its steps.
struct Worker {
  Worker(Board& board, size_t seat, uint32_t ranks) : voter(board, seat), facts{"0", ranks} {}

  void step(int times = 1) {
    for (int i = 0; i < times; ++i) {
      if (const auto plan = voter.begin_step(*model, hooks.size(), facts)) hook = plan->describe();
      hooks.push_back(hook);
    }
  }

  Voter voter;
  Voter::ModelPtr model = voter.enrol("Net");
  Voter::Facts facts;
  std::string hook = "first";
  std::vector<std::string> hooks;
};

class Switching : public testing::Test {
 public:
  Switching() {
    a.step();
    b.step();
  }

  std::unique_ptr<Board> board = std::make_unique<Board>();
  Chair chair{*board, 3};  // the third worker has no model, and so no vote
  Worker a{*board, 0, 2};
  Worker b{*board, 1, 2};
};

TEST_F(Switching, NobodySwitchesBeforeAllHaveAgreed) {
  chair.propose({"fp16"});
  a.step(5);
  EXPECT_EQ(chair.verdict(), Verdict::kOpen);
  EXPECT_THAT(chair.yet_to_vote(), testing::ElementsAre(1));
  EXPECT_EQ(chair.withdraw(), Verdict::kWithdrawn);
  b.step(9);
  a.step(4);
  EXPECT_THAT(a.hooks, testing::Each("first"));
  EXPECT_EQ(a.hooks, b.hooks);
}

TEST_F(Switching, ARankThatIsFarBehindSwitchesAtTheLeadersSteps) {
  for (const char* hook : {"fp16", "bf16"}) {
    chair.propose({hook});
    a.step(50);
    b.step();
    EXPECT_EQ(chair.withdraw(), Verdict::kCommitted);
    a.step(50);
  }
  b.step(198);
  EXPECT_EQ(a.hooks, b.hooks);
  EXPECT_EQ(std::ranges::count(a.hooks, "first"), 51);
  a.step();
  b.step();
  EXPECT_EQ(b.hook, "bf16");
  EXPECT_EQ(chair.adopted_at_step(), 201);
}

TEST_F(Switching, ARankThatIsBehindKeepsAPlanThroughAnyNumberOfLaterProposals) {
  for (int number = 0; number < 200; ++number) {
    chair.propose({"powersgd", {{"seed", std::to_string(number)}}});
    a.step(300);
    b.step();
    ASSERT_EQ(chair.withdraw(), Verdict::kCommitted);
  }
  b.step(static_cast<int>(a.hooks.size() - b.hooks.size()));
  EXPECT_NE(b.hook, "first");
  EXPECT_TRUE(a.hooks == b.hooks);
}

TEST_F(Switching, AnIdleModelOfOneRankCanObjectForAll) {
  const auto idle = b.voter.enrol("Teacher");
  b.voter.pin(*idle, "my_hook");
  chair.propose({"fp16"});
  a.step();
  b.step();
  EXPECT_EQ(chair.verdict(), Verdict::kWithdrawn);
  const auto objection = chair.objection().value_or(Chair::Objection{});
  EXPECT_EQ(objection.seat, 1);
  EXPECT_THAT(objection.text, HasSubstr("model Teacher runs the hook my_hook"));
}

TEST_F(Switching, HooksThatCannotRunThereAreObjectedTo) {
  const auto objection_to = [this](const Plan& plan) {
    chair.propose(plan);
    a.step();
    return chair.objection().value_or(Chair::Objection{}).text;
  };
  EXPECT_THAT(objection_to({"python"}), HasSubstr("needs a Python worker"));
  a.facts.lacks_shared_memory = true;
  EXPECT_THAT(objection_to({"fp16", {{"transport", "shm"}}}), HasSubstr("cannot share memory"));
  a.facts.on_cpu = false;
  EXPECT_THAT(objection_to({"int8", {{"transport", "shm"}}}), HasSubstr("on a GPU"));
  EXPECT_EQ(objection_to({"fp16"}), "");
}

TEST(SwitchingRace, RanksAtTheirOwnPaceAllHaveOneHistoryWhateverTheChairDoes) {
  constexpr uint32_t kRanks = 3;
  const auto board = std::make_unique<Board>();
  Chair chair(*board, kRanks);
  std::deque<Worker> workers;
  for (size_t rank = 0; rank < kRanks; ++rank) workers.emplace_back(*board, rank, kRanks);

  std::atomic<bool> is_over = false;
  std::vector<std::jthread> threads;
  threads.reserve(kRanks);
  for (size_t rank = 0; rank < kRanks; ++rank) {
    threads.emplace_back([&, rank] {
      for (auto random = seeded(rank); !is_over; std::this_thread::yield())
        workers[rank].step(static_cast<int>(random() % 3));
    });
  }
  std::set<std::string> committed{"first"};
  auto random = seeded(9);
  for (int number = 0; committed.size() < 50; ++number) {
    const Plan plan{"powersgd", {{"seed", std::to_string(number)}}};
    chair.propose(plan);
    for (auto waits = random() % 8; waits > 0; --waits) std::this_thread::yield();
    if (chair.withdraw() == Verdict::kCommitted) committed.insert(plan.describe());
  }
  is_over = true;
  threads.clear();

  size_t steps = 0;
  for (const Worker& worker : workers) steps = std::max(steps, worker.hooks.size() + 1);
  for (Worker& worker : workers) worker.step(static_cast<int>(steps - worker.hooks.size()));
  for (const Worker& worker : workers) EXPECT_TRUE(worker.hooks == workers[0].hooks);
  EXPECT_NE(workers[0].hook, "first");
  EXPECT_TRUE(std::ranges::all_of(workers[0].hooks,
                                  [&](const auto& hook) { return committed.contains(hook); }));
}

}  // namespace
}  // namespace ddpd::switching
