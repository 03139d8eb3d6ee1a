#include "hooks/switching/far_follower.hpp"

#include <gtest/gtest.h>

#include "tests/seeded.hpp"

namespace ddpd::switching {
namespace {

// A rank on a node of its own, whose daemon hears of a switch whenever the test says.
struct FarRank {
  void step() {
    in_force = follower.begin_step(steps.size(), agenda).value_or(in_force);
    steps.push_back(in_force);
  }

  FarFollower follower;
  Agenda agenda{};
  Generation in_force = 0;
  std::vector<Generation> steps;
};

TEST(FarFollower, RanksSwitchAtOneStepInWhateverOrderTheyHearAndRun) {
  auto random = seeded(6);
  for (int trial = 0; trial < 300; ++trial) {
    std::string word;
    int calls = 0;
    const CompareSet store = [&](const std::string& /*key*/, const std::string& expected,
                                 const std::string& desired) {
      ++calls;
      return word == expected ? word = desired : word;
    };
    std::vector<FarRank> ranks;
    ranks.reserve(3);
    for (uint32_t rank = 0; rank < 3; ++rank) ranks.push_back({{store, "key", rank, 3}});
    const auto tell_each = [&](const std::function<void(FarRank&)>& tell) {
      for (size_t i = 0, first = random(); i < ranks.size(); ++i) {
        for (auto steps = random() % 4; steps > 0; --steps) ranks[random() % 3].step();
        tell(ranks[(first + i) % 3]);
      }
    };

    for (Generation generation = 1; generation <= 3; ++generation) {
      tell_each([generation](FarRank& rank) {
        rank.agenda.open = generation;
        rank.follower.arm();
      });
      tell_each([generation](FarRank& rank) {
        rank.agenda.open = 0;
        rank.agenda.committed = generation;
      });
    }
    for (FarRank& rank : ranks) {
      while (rank.steps.size() < 60) rank.step();
      ASSERT_EQ(rank.steps, ranks.front().steps);
    }
    const int calls_so_far = calls;
    ranks.front().step();
    ASSERT_EQ(ranks.front().in_force, 3U);
    ASSERT_EQ(calls, calls_so_far);
  }
}

}  // namespace
}  // namespace ddpd::switching
