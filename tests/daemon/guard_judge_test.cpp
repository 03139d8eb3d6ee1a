#include "daemon/analysis/guard_judge.hpp"

#include <gmock/gmock.h>

namespace ddpd {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Guard : public testing::Test {
 protected:
  void checksums(int rank, uint64_t step, std::vector<uint32_t> values, const char* group = "g") {
    judge.add({.kind = "checksums",
               .rank = rank,
               .model = "Net",
               .group = group,
               .group_size = 4,
               .step = step,
               .checksums = std::move(values),
               .names = {"a", "b"}},
              now, steps);
  }

  void non_finite(int rank, uint64_t step) {
    judge.add({.kind = "non_finite",
               .rank = rank,
               .model = "Net",
               .group_size = 4,
               .step = step,
               .parameter = "a",
               .count = 1},
              now, steps);
  }

  std::vector<Finding> take() { return judge.take(now, steps, /*flushes=*/false); }

  GuardJudge judge;
  Time now{1h};
  uint64_t steps = 0;
};

TEST_F(Guard, TheOddReplicaIsNamedOnceAllHaveReported) {
  for (int rank = 0; rank < 4; ++rank) checksums(rank, 0, {1, 2});
  checksums(2, 64, {5, 7});
  checksums(0, 64, {5, 6});
  EXPECT_THAT(take(), IsEmpty());
  for (const int rank : {1, 3}) checksums(rank, 64, {5, 6});
  const Finding found = take().at(0);
  EXPECT_THAT(found.ranks, ElementsAre(2));
  EXPECT_EQ(found.parameter, "b");
  EXPECT_THAT(found.detail, HasSubstr("They were equal before step 0. 3 ranks agree"));

  for (int rank = 0; rank < 4; ++rank) checksums(rank, 128, {static_cast<uint32_t>(rank), 0});
  EXPECT_THAT(take(), IsEmpty());
}

TEST_F(Guard, RanksThatHaveNotReportedMakeNoMajority) {
  for (const int rank : {0, 1}) checksums(rank, 4, {1, 2});
  checksums(2, 4, {0, 2});
  now += 1min;
  const Finding found = take().at(0);
  EXPECT_FALSE(found.singles_out_ranks);
  EXPECT_THAT(found.ranks, ElementsAre(0, 1, 2));
}

TEST_F(Guard, ModelsOfOtherGroupsAreNotCompared) {
  for (int rank = 0; rank < 8; ++rank)
    checksums(rank, 0, {rank < 4 ? 1U : 2U, 0}, rank < 4 ? "g" : "h");
  EXPECT_THAT(judge.take(now, steps, /*flushes=*/true), IsEmpty());
}

TEST_F(Guard, AModelWhoseShardsHaveAllDivergedGetsOneFinding) {
  for (int rank = 0; rank < 8; ++rank)
    checksums(rank, 0, {static_cast<uint32_t>(rank), 0}, rank < 4 ? "g" : "h");
  EXPECT_EQ(take().size(), 1U);
}

TEST_F(Guard, TheFirstBadGradientIsNamedThoughItsReportComesLast) {
  for (const int rank : {0, 1, 2}) non_finite(rank, 51);
  now += 2s;
  EXPECT_THAT(take(), IsEmpty());
  non_finite(3, 50);
  steps += 3;
  const Finding found = take().at(0);
  EXPECT_EQ(found.step, 50U);
  EXPECT_THAT(found.ranks, ElementsAre(3));
}

TEST_F(Guard, BadGradientsOnAllRanksAtOnceSingleOutNone) {
  for (int rank = 0; rank < 4; ++rank) non_finite(rank, 9);
  const Finding found = judge.take(now, steps, /*flushes=*/true).at(0);
  EXPECT_FALSE(found.singles_out_ranks);
  EXPECT_THAT(found.detail, HasSubstr("on every rank at once"));
}

}  // namespace
}  // namespace ddpd
