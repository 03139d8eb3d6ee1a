#include "daemon/coordinator/mismatch.hpp"

#include <gmock/gmock.h>

#include "daemon/coordinator/stall_detector.hpp"

namespace ddpd {
namespace {

using namespace std::chrono_literals;
using region::Op;
using region::Source;
using testing::HasSubstr;

// Four ranks in group 1. Ranks 0 and 1 are also in group 2, and the others in group 3.
class FourRanks : public testing::Test {
 protected:
  FourRanks() {
    for (int rank = 0; rank < 4; ++rank) {
      ranks.push_back({.id = {false, rank},
                       .host = "h",
                       .groups = {{1, {rank, 4}}, {rank < 2 ? 2U : 3U, {rank % 2, 2}}},
                       .script = {.has_other_threads = false},
                       .idle = 3s});
    }
  }

  void launch(int rank, Op op, uint64_t group, uint64_t bytes = 0) {
    GroupPosition& position = ranks[rank].groups[group];
    position.sequence = ++position.launched;
    position.signatures.insert(position.signatures.begin(), {static_cast<uint8_t>(op), bytes});
  }

  void wait(int rank, Op op, uint64_t group, uint64_t bytes = 0) {
    launch(rank, op, group, bytes);
    ranks[rank].waits_in = Source::kScript;
    ranks[rank].waited = 3s;
    ranks[rank].collective = {op, group, "g", ranks[rank].groups[group].launched};
  }

  void receive(int rank, int peer) {
    ranks[rank].waits_in = Source::kScript;
    ranks[rank].waited = 3s;
    ranks[rank].collective = {Op::kRecv, 1, "g", 0, peer};
  }

  std::string mismatch() const {
    return find_mismatch(ranks, 2s).value_or(Stall{.text = "none"}).text;
  }

  std::vector<RankStatus> ranks;
};

TEST_F(FourRanks, ALongCollectiveIsNoMismatch) {
  for (int rank = 0; rank < 4; ++rank) wait(rank, Op::kAllReduce, 1, 8);
  EXPECT_EQ(mismatch(), "none");
}

TEST_F(FourRanks, DifferentCollectivesThatHaveCompletedAreNoMismatch) {
  for (int rank = 0; rank < 4; ++rank) {
    launch(rank, rank == 0 ? Op::kBarrier : Op::kAllReduce, 1);
    wait(rank, Op::kAllGather, 1);
  }
  EXPECT_EQ(mismatch(), "none");
}

TEST_F(FourRanks, RanksThatWaitBehindAnotherGroupsLongCollectiveAreNoMismatch) {
  for (const int rank : {0, 1}) wait(rank, Op::kAllGather, 2);
  for (const int rank : {2, 3}) wait(rank, Op::kBarrier, 1);
  EXPECT_EQ(mismatch(), "none");
}

TEST_F(FourRanks, TheRankWithAnotherSizeIsNamedOnceAllWait) {
  for (const int rank : {0, 1, 2}) wait(rank, Op::kAllReduce, 1, rank == 1 ? 4 : 8);
  EXPECT_EQ(mismatch(), "none");
  wait(3, Op::kAllReduce, 1, 8);
  EXPECT_THAT(mismatch(), HasSubstr("since rank 1 on h has left the common path"));
  EXPECT_THAT(mismatch(),
              HasSubstr("all_reduce of 4 bytes on rank 1; all_reduce of 8 bytes on rank 0"));
  ranks[1].script.has_uncounted_collectives = true;
  EXPECT_EQ(mismatch(), "none");
}

TEST_F(FourRanks, ARankThatItsPartnerHasLeftAloneInTheirGroupIsNotBlamed) {
  wait(0, Op::kAllReduce, 2);
  for (const int rank : {1, 2, 3}) wait(rank, Op::kBarrier, 1);
  EXPECT_THAT(mismatch(), HasSubstr("ddpd cannot tell"));
  ranks[1].script.may_communicate_in_background = true;
  EXPECT_EQ(mismatch(), "none");
}

TEST_F(FourRanks, AnExceptionOutweighsTheMajority) {
  wait(0, Op::kAllReduce, 1);
  for (const int rank : {1, 2, 3}) {
    wait(rank, Op::kBarrier, 1);
    ranks[rank].script.exception = "OSError: no space";
  }
  EXPECT_THAT(mismatch(), HasSubstr("since rank 1 on h (like rank 2, rank 3) has left"));
}

TEST_F(FourRanks, ReceivesAreAMismatchOnlyIfNothingCanBeSent) {
  for (int rank = 0; rank < 4; ++rank) receive(rank, (rank + 1) % 4);
  EXPECT_THAT(mismatch(), HasSubstr("recv (with rank 1 of group g) on rank 0"));
  for (bool ScriptSample::* doubt :
       {&ScriptSample::has_open_sends, &ScriptSample::has_other_threads}) {
    ranks[2].script.*doubt = true;
    EXPECT_EQ(mismatch(), "none");
    ranks[2].script.*doubt = false;
  }
}

TEST_F(FourRanks, ItFailsTheAttemptWhateverFailAfterSaysUnlessThatIsTurnedOff) {
  for (int rank = 0; rank < 4; ++rank) wait(rank, rank == 0 ? Op::kBarrier : Op::kAllGather, 1);
  for (const bool fails : {true, false}) {
    StallDetector detector({.fail_on_mismatch = fails});
    detector.update(ranks, /*has_all_ranks=*/true, Time(1h));
    const auto event = detector.update(ranks, /*has_all_ranks=*/true, Time(1h) + 1s);
    EXPECT_EQ(event && event->kind == StallEvent::Kind::kFail, fails);
  }
}

TEST_F(FourRanks, AShortWaitExplainsATimeoutButNoOtherFailure) {
  for (const int rank : {0, 1, 2}) wait(rank, Op::kBarrier, 1);
  for (const PeerError error : {PeerError::kLostPeer, PeerError::kTimeout}) {
    StallDetector detector({});
    std::vector<RankStatus> later = ranks;
    for (RankStatus& one : later) one.waits_in = Source::kNone;
    later[0].script.peer_error = error;
    for (const auto& statuses : {ranks, later})
      EXPECT_FALSE(detector.update(statuses, /*has_all_ranks=*/true, Time(1h)));
    const Stall* stall = detector.stall_that_held({false, 1});
    EXPECT_EQ(stall != nullptr ? stall->blamed.index : -1, error == PeerError::kTimeout ? 3 : -1);
  }
}

}  // namespace
}  // namespace ddpd
