#include <gmock/gmock.h>

#include "daemon/coordinator/codec.hpp"
#include "daemon/coordinator/stall_detector.hpp"

namespace ddpd {
namespace {

using namespace std::chrono_literals;
using region::Source;
using testing::HasSubstr;
using testing::StartsWith;

RankStatus status_at(int rank, Source source, region::StepPosition position, uint64_t model = 7) {
  const RankStatus status{.id = {false, rank},
                          .waits_in = source,
                          .model = source == Source::kScript ? 0 : model,
                          .waited = source == Source::kNone ? 0s : 60s,
                          .positions = {{model, position}}};
  const std::string line =
      message::encode<message::ToCoordinator>({"a", 0, message::IdleRanks{{status}}});
  RankStatus sent =
      std::get<message::IdleRanks>(message::decode<message::ToCoordinator>(line).body).ranks.at(0);
  sent.host = "h";
  return sent;
}

std::string stall_among(const std::vector<RankStatus>& statuses) {
  return find_stall(statuses, 60s).value_or(Stall{.text = "none"}).text;
}

TEST(Stall, NobodyWaitingIsNoneHoweverLong) {
  EXPECT_EQ(stall_among({status_at(0, Source::kNone, {5, 0}), status_at(1, Source::kNone, {4, 0})}),
            "none");
}

TEST(Stall, BlamesTheAbsentRankAndNeitherItsVictimNorAnotherGroup) {
  EXPECT_EQ(
      stall_among({status_at(0, Source::kBuffers, {5, 0}), status_at(1, Source::kGradients, {5, 3}),
                   status_at(2, Source::kNone, {5, 1}), status_at(3, Source::kNone, {1, 0}, 9)}),
      "rank 2 on h has not reached step 5, bucket 1. Waiting for 60 s, in DDP's broadcast: "
      "rank 0; in the reduction of gradients: rank 1");
}

TEST(Stall, WhenAllWaitItBlamesTheOneThatIsBehind) {
  for (const Source elsewhere : {Source::kBuffers, Source::kScript}) {
    EXPECT_THAT(
        stall_among({status_at(0, elsewhere, {5, 0}), status_at(1, Source::kGradients, {5, 3})}),
        testing::AllOf(StartsWith("rank 0"), HasSubstr("skipped backward")));
  }
}

TEST(Stall, WithAllInOneBucketItBlamesOnlyWhatIsFrozen) {
  std::vector all{status_at(0, Source::kGradients, {5, 3}),
                  status_at(1, Source::kGradients, {5, 3})};
  EXPECT_THAT(stall_among(all), StartsWith("no rank is behind in step 5"));
  all.push_back({.id = {true, 0}, .host = "h", .state = RankStatus::State::kFrozen});
  EXPECT_THAT(stall_among(all), StartsWith("server 0 on h is stopped"));
  all.pop_back();
  all[1].state = RankStatus::State::kFrozen;
  EXPECT_THAT(stall_among(all), StartsWith("rank 1 on h has not finished step 5: it is stopped"));
}

TEST(Stall, AHostThatHasRunAheadOfAnUnreadableDeviceMakesNoOtherRankTheCulprit) {
  const auto presumed = [](int rank, region::StepPosition position) {
    RankStatus status = status_at(rank, Source::kGradients, position);
    status.is_presumed = true;
    return status;
  };
  EXPECT_THAT(
      stall_among({presumed(0, {9, 0}), presumed(1, {6, 0}), status_at(2, Source::kNone, {5, 0})}),
      StartsWith("rank 2 on h has not reached step 6, bucket 0. Waiting"));
  for (const RankStatus& other : {presumed(1, {6, 0}), status_at(1, Source::kGradients, {5, 3})})
    EXPECT_THAT(stall_among({presumed(0, {9, 0}), other}),
                StartsWith("ddpd cannot tell which rank"));
}

TEST(StallDetector, WarnsOnceAndFailsOnlyWhereItMayAndAfterTimeForStacks) {
  using Kind = StallEvent::Kind;
  for (const auto& [source, include_script] :
       {std::pair(Source::kGradients, false), {Source::kScript, false}, {Source::kScript, true}}) {
    StallDetector detector(
        {.warn_after = 60s, .fail_after = 60s, .include_script = include_script});
    const std::vector stuck{status_at(0, source, {5, 3}), status_at(1, Source::kNone, {5, 0})};
    std::map<int, Kind> heard;
    for (int second = 0; second < 100; ++second) {
      if (const auto news = detector.update(std::span(stuck).first(second < 90 ? 2 : 0),
                                            /*has_all_ranks=*/false, Time(1h) + (second * 1s)))
        heard[second] = news->kind;
    }
    const auto last = source == Source::kScript && !include_script ? std::pair(90, Kind::kOver)
                                                                   : std::pair(2, Kind::kFail);
    EXPECT_EQ(heard, (std::map<int, Kind>{{0, Kind::kStalled}, last}));
  }
}

TEST(RankProgressTracker, ASuspendedJobHasNotWaitedAndShortWaitsDoNotAddUp) {
  RankProgressTracker tracker({});
  ProgressSample sample{.beats = 1, .wait = {.source = Source::kGradients}};
  tracker.update(sample, 200ms);
  ++sample.beats;
  tracker.update(sample, 10h);
  EXPECT_EQ(tracker.status().waited, 1s);
  EXPECT_EQ(tracker.status().state, RankStatus::State::kRunning);
  ++sample.wait.serial;
  tracker.update(sample, 1s);
  EXPECT_EQ(tracker.status().waited, 0s);
  EXPECT_EQ(tracker.status().state, RankStatus::State::kFrozen);
}

}  // namespace
}  // namespace ddpd
