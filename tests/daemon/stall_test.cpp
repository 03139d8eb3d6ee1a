#include "daemon/stalls/stall.hpp"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

namespace ddpd {
namespace {

using namespace std::chrono_literals;
using region::Source;
using testing::HasSubstr;
using testing::StartsWith;

Standing standing_at(int rank, Source source, region::Position position, uint64_t model = 7) {
  const Standing standing{.member = {false, rank},
                          .waits_in = source,
                          .model = source == Source::kScript ? 0 : model,
                          .waited = source == Source::kNone ? 0s : 60s,
                          .positions = {{model, position}}};
  Standing sent = standing_from(as_json(standing));
  sent.host = "h";
  return sent;
}

std::string stall_among(const std::vector<Standing>& standings) {
  return find_stall(standings, 60s).value_or(Stall{.text = "none"}).text;
}

TEST(Stall, NobodyWaitingIsNoneHoweverLong) {
  EXPECT_EQ(
      stall_among({standing_at(0, Source::kNone, {5, 0}), standing_at(1, Source::kNone, {4, 0})}),
      "none");
}

TEST(Stall, BlamesTheAbsentRankAndNeitherItsVictimNorAnotherGroup) {
  EXPECT_EQ(
      stall_among(
          {standing_at(0, Source::kBuffers, {5, 0}), standing_at(1, Source::kGradients, {5, 3}),
           standing_at(2, Source::kNone, {5, 1}), standing_at(3, Source::kNone, {1, 0}, 9)}),
      "rank 2 on h has not reached step 5, bucket 1. Waiting for 60 s, in the reduction of "
      "gradients: rank 0, rank 1");
}

TEST(Stall, WhenAllWaitItBlamesTheOneThatIsBehind) {
  for (const Source elsewhere : {Source::kBuffers, Source::kScript}) {
    EXPECT_THAT(stall_among({standing_at(0, elsewhere, {5, 0}),
                             standing_at(1, Source::kGradients, {5, 3})}),
                testing::AllOf(StartsWith("rank 0"), HasSubstr("skipped backward")));
  }
}

TEST(Stall, WithAllInOneBucketItBlamesOnlyWhatIsFrozen) {
  std::vector all{standing_at(0, Source::kGradients, {5, 3}),
                  standing_at(1, Source::kGradients, {5, 3})};
  EXPECT_THAT(stall_among(all), StartsWith("no rank is behind in step 5"));
  all.push_back({.member = {true, 0}, .host = "h", .state = Standing::State::kFrozen});
  EXPECT_THAT(stall_among(all), StartsWith("server 0 on h is stopped"));
  all.pop_back();
  all[1].state = Standing::State::kFrozen;
  EXPECT_THAT(stall_among(all), StartsWith("rank 1 on h has not finished step 5: it is stopped"));
}

TEST(StallJudge, WarnsOnceAndFailsOnlyWhereItMayAndAfterTimeForStacks) {
  using Kind = StallJudge::News::Kind;
  for (const auto& [source, include_script] :
       {std::pair(Source::kGradients, false), {Source::kScript, false}, {Source::kScript, true}}) {
    StallJudge judge({.warn_after = 60s, .fail_after = 60s, .include_script = include_script});
    const std::vector stuck{standing_at(0, source, {5, 3}), standing_at(1, Source::kNone, {5, 0})};
    std::map<int, Kind> heard;
    for (int second = 0; second < 100; ++second) {
      if (const auto news =
              judge.judge(std::span(stuck).first(second < 90 ? 2 : 0), Time(1h) + (second * 1s)))
        heard[second] = news->kind;
    }
    const auto last = source == Source::kScript && !include_script ? std::pair(90, Kind::kOver)
                                                                   : std::pair(2, Kind::kFail);
    EXPECT_EQ(heard, (std::map<int, Kind>{{0, Kind::kStalled}, last}));
  }
}

TEST(Vigil, ASuspendedJobHasNotWaitedAndShortWaitsDoNotAddUp) {
  Vigil vigil({}, "h");
  Stance stance{.beats = 1, .wait = {.source = Source::kGradients}};
  vigil.look(stance, 200ms);
  ++stance.beats;
  vigil.look(stance, 10h);
  EXPECT_EQ(vigil.standing().waited, 1s);
  EXPECT_EQ(vigil.standing().state, Standing::State::kRunning);
  ++stance.wait.serial;
  vigil.look(stance, 1s);
  EXPECT_EQ(vigil.standing().waited, 0s);
  EXPECT_EQ(vigil.standing().state, Standing::State::kFrozen);
}

}  // namespace
}  // namespace ddpd
