// Stalls among the collectives of a job without DDP.
#include <gmock/gmock.h>

#include "daemon/coordinator/stall_search.hpp"

namespace ddpd {
namespace {

using region::Op;
using region::Source;

// Six ranks in a mesh: groups 10 and 11 are its rows of three, and 20 to 22 its columns of two.
class Mesh : public testing::Test {
 protected:
  static constexpr uint64_t kStarted = 40;  // collectives, in each group

  Mesh() {
    for (int rank = 0; rank < 6; ++rank) {
      ranks.push_back({.id = {false, rank},
                       .host = "h",
                       .groups = {{row_of(rank), {rank % 3, 3, kStarted}},
                                  {column_of(rank), {rank / 3, 2, kStarted}}}});
    }
  }

  static uint64_t row_of(int rank) { return 10 + (rank / 3); }
  static uint64_t column_of(int rank) { return 20 + (rank % 3); }

  void wait(int rank, Op op, uint64_t group, int peer = -1) {
    RankStatus& status = ranks[rank];
    status.waits_in = Source::kModel;
    status.waited = std::chrono::seconds(60);
    const uint64_t sequence = region::is_point_to_point(op) ? 0 : ++status.groups[group].sequence;
    status.collective = {op, group, "g", sequence, peer};
  }
  Stall stall() const { return find_stall(ranks, std::chrono::seconds(60)).value_or(Stall()); }

  std::vector<RankStatus> ranks;
};

TEST_F(Mesh, OnlyTheRankAtTheEndOfTheChainIsBlamed) {
  wait(0, Op::kAllReduce, column_of(0));
  for (const int rank : {3, 4}) wait(rank, Op::kAllGather, row_of(rank));
  // Ranks 1 and 2 do not wait either, but nobody waits for them.
  EXPECT_EQ(stall().text,
            "rank 5 on h has not started all_gather, collective 41 of group g. Waiting for 60 s, "
            "in a collective of the step (all_gather): rank 3, rank 4; in a collective of the step "
            "(all_reduce): rank 0");
  EXPECT_TRUE(stall().is_in_step);
  EXPECT_FALSE(stall().is_in_ddp);
}

TEST_F(Mesh, AReceiveWaitsForItsSenderAlone) {
  wait(2, Op::kRecv, row_of(2), /*peer=*/1);
  EXPECT_THAT(stall().text, testing::StartsWith(
                                "rank 1 on h has not called send for the recv of rank 2. Waiting"));
  wait(1, Op::kSend, row_of(1), /*peer=*/0);
  EXPECT_THAT(stall().text,
              testing::StartsWith("rank 0 on h has not called recv for the send of rank 1. Wait"));
}

TEST_F(Mesh, AFrozenRankHoldsUpACollectiveThatItHasStarted) {
  for (const int rank : {0, 1, 2}) wait(rank, Op::kAllGather, row_of(rank));
  ranks[1].state = RankStatus::State::kFrozen;
  EXPECT_THAT(stall().text,
              testing::StartsWith("rank 1 on h has not finished all_gather, collective 41 of group "
                                  "g: it is stopped or frozen. Waiting"));
}

TEST_F(Mesh, AmongRanksThatWaitForEachOtherNobodyIsBlamed) {
  for (const int rank : {0, 2, 4, 5}) wait(rank, Op::kAllGather, row_of(rank));
  for (const int rank : {1, 3}) wait(rank, Op::kAllReduce, column_of(rank));
  EXPECT_THAT(stall().culprits, testing::IsEmpty());
}

TEST_F(Mesh, ADdpRankThatIsBehindIsNotBlamedWhileItWaitsForItsPipeline) {
  constexpr uint64_t kModel = 7;
  ranks[0].waits_in = Source::kGradients;
  ranks[0].waited = std::chrono::seconds(60);
  ranks[0].model = kModel;
  ranks[0].positions[kModel] = {5, 1};
  ranks[3].positions[kModel] = {5, 0};
  wait(3, Op::kRecv, row_of(3), /*peer=*/1);
  EXPECT_THAT(stall().text,
              testing::StartsWith("rank 4 on h has not called send for the recv of rank 3."));
}

}  // namespace
}  // namespace ddpd
