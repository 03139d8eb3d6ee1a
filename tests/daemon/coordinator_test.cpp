#include "daemon/coordinator/coordinator.hpp"

#include <gmock/gmock.h>

#include <csignal>

#include "tests/daemon/scripted_nodes.hpp"

namespace ddpd::message {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Rank 0 waits for rank 2, and then fails by `signal`.
RootCause cause_after_a_stall(int signal, bool has_ended) {
  Nodes nodes(2);
  nodes.meet();
  RankStatus waiter{.id = {false, 0},
                    .waits_in = region::Source::kGradients,
                    .model = 7,
                    .waited = 10min,
                    .positions = {{7, {5, 3}}}};
  const RankStatus absent{.id = {false, 2}, .positions = {{7, {5, 0}}}};
  nodes.say(0, IdleRanks{{waiter}});
  nodes.say(1, IdleRanks{{absent}});
  nodes.advance(1s);
  waiter.state = RankStatus::State::kFrozen;  // as it releases its GPU
  nodes.say(0, has_ended ? IdleRanks{} : IdleRanks{{waiter}});
  nodes.advance(1s);
  nodes.say(0,
            AttemptDone{RootCause{.id = waiter.id, .exit_code = 128 + signal, .signal = signal}});
  nodes.say(1, AttemptDone{});
  return nodes.expect<JobEnd>(0).cause.value_or(RootCause{.id = {false, -1}});
}

TEST(Coordinator, BlamesTheCulpritOfAStallWhenAWatchdogAbortsARankThatWaits) {
  const RootCause cause = cause_after_a_stall(SIGABRT, /*has_ended=*/false);
  EXPECT_EQ(std::tuple(cause.kind, cause.id.index, cause.host, cause.exit_code),
            std::tuple(RootCause::Kind::kStall, 2, "host1", 128 + SIGABRT));
  EXPECT_THAT(cause.detail, HasSubstr("Then rank 0 failed with exit code 134"));
  EXPECT_EQ(cause_after_a_stall(SIGKILL, /*has_ended=*/false).id.index, 0);
  EXPECT_EQ(cause_after_a_stall(SIGABRT, /*has_ended=*/true).id.index, 0);
}

TEST(Coordinator, OnlyNode0AndTheirOwnNodesHearOfAllOfManyStragglers) {
  constexpr int kNodes = 64;
  constexpr int kSlowNodes = 20;  // from node 1 on
  Nodes nodes(kNodes);
  nodes.meet();
  for (int node = 0; node < kNodes; ++node) {
    std::array<uint64_t, region::kStepParts> step{};
    step[region::kWhole] = step[region::kForward] =
        node >= 1 && node <= kSlowNodes ? 150'000'000 : 100'000'000;
    StepReport report;
    for (const int rank : {2 * node, (2 * node) + 1})
      report.ranks.push_back({.rank = rank, .steps = std::vector(30, step)});
    nodes.say(node, decode<ToCoordinator>(encode<ToCoordinator>({"a", 0, report})).body);
  }
  nodes.advance(1s);
  const auto stragglers_known_to = [&nodes](int node) {
    std::set<int> ranks;
    while (const auto episode = nodes.take<Episode>(node)) ranks.insert(episode->straggler.rank);
    return ranks.size();
  };
  EXPECT_EQ(stragglers_known_to(0), 2U * kSlowNodes);
  EXPECT_EQ(stragglers_known_to(kSlowNodes), 18U);
  EXPECT_EQ(stragglers_known_to(kSlowNodes + 1), 16U);
}

TEST(Coordinator, StartsWhenAllHaveComeAndEndsWhenAllAreDone) {
  Nodes nodes(3);
  nodes.say(2, nodes.hello(2));
  EXPECT_TRUE(nodes.take<Welcome>(2));
  EXPECT_FALSE(nodes.take<StartAttempt>(2));
  nodes.say(1, nodes.hello(1));
  EXPECT_EQ(nodes.expect<StartAttempt>(2).ranks, (RankAssignment{2, 2, 3, 4, 6, 4, 6, "2(x3)"}));
  nodes.succeed(2);
  nodes.succeed(0);
  EXPECT_FALSE(nodes.take<JobEnd>(2));
  nodes.succeed(1);
  EXPECT_EQ(nodes.expect<JobEnd>(2).exit_code, 0);
}

TEST(Coordinator, SaysWhomItWaitsForSoonAndThenEachMinute) {
  Nodes nodes(3);
  nodes.say(2, nodes.hello(2));
  nodes.advance(9s, /*silent=*/1);
  EXPECT_THAT(nodes.warnings, IsEmpty());
  nodes.advance(61s, /*silent=*/1);
  EXPECT_THAT(nodes.warnings, ElementsAre("waiting up to 590s more for node 1",
                                          "waiting up to 530s more for node 1"));
}

TEST(Coordinator, TellsEveryNodeOfOneThatCannotRunTheJobAlsoThoseThatComeLater) {
  Nodes nodes(3, /*restarts=*/0, "7.0.0");
  Hello hello = nodes.hello(1);
  hello.error = "no such address";
  nodes.say(1, hello);
  nodes.say(2, nodes.hello(2));
  const auto end = nodes.expect<JobEnd>(2);
  EXPECT_EQ(end.exit_code, 2);
  EXPECT_EQ(end.error, "node 1 (host1): no such address");
}

TEST(Coordinator, NamesAnotherProtocolVersionWhateverItsHelloHas) {
  Nodes nodes(2);
  nodes.say(1,
            decode<ToCoordinator>(R"(["1", 0, 0, {"protocol": 9, "host": "new", "x": 1}])").body);
  EXPECT_THAT(nodes.expect<Rejection>(1).reason, HasSubstr("new has protocol 9, but node 0"));
}

TEST(Codec, ClampsANumberThatFitsNoInteger) {
  EXPECT_EQ(decode<ToCoordinator>(R"(["1", 4e44, 0, {"protocol": 9, "host": "a"}])").sequence,
            1'000'000'000U);
}

TEST(Coordinator, BlamesTheEarliestFailureThatIsNoVictimsWhicheverIsHeardFirst) {
  Nodes nodes(3, /*restarts=*/1);
  nodes.meet();
  nodes.advance(5s);
  nodes.take<StartAttempt>(0);
  nodes.fail(0, 1, 2s, /*lost_peer=*/true);
  EXPECT_FALSE(nodes.take<AbortAttempt>(0));
  nodes.fail(1, 7, 100ms);
  EXPECT_TRUE(nodes.take<AbortAttempt>(0));
  nodes.fail(2, 9, 200ms);
  EXPECT_EQ(nodes.expect<Restart>(0).cause.value_or(RootCause()).exit_code, 9);
  nodes.advance(1s);
  EXPECT_EQ(nodes.expect<StartAttempt>(0).run.attempts, 1);
  nodes.succeed(0);
  nodes.fail(1, 5);
  nodes.succeed(2);
  EXPECT_EQ(nodes.expect<JobEnd>(0).exit_code, 5);
}

TEST(Coordinator, NamesTheRanksThatLeftEarlyIfOnlyAVictimHasFailed) {
  Nodes nodes(2);
  nodes.meet();
  nodes.succeed(1);
  nodes.fail(0, 1, {}, /*lost_peer=*/true);
  EXPECT_THAT(nodes.expect<JobEnd>(0).cause.value_or(RootCause()).left_early, ElementsAre(2, 3));
}

TEST(Coordinator, WaitsForALostNodeOnlyWhereItCanComeBack) {
  for (const std::string step : {"", "7.0.0"}) {
    Nodes nodes(2, /*restarts=*/1, step);
    nodes.meet();
    nodes.advance(30s, /*silent=*/1);
    EXPECT_FALSE(nodes.take<AbortAttempt>(0));
    nodes.advance(1s, /*silent=*/1);
    EXPECT_TRUE(nodes.take<AbortAttempt>(0));
    nodes.say(0, AttemptDone{});
    if (!step.empty()) {
      EXPECT_EQ(nodes.expect<JobEnd>(0).cause.value_or(RootCause()).kind,
                RootCause::Kind::kNodeLost);
      continue;
    }
    EXPECT_EQ(nodes.expect<Restart>(0).cause.value_or(RootCause()).kind,
              RootCause::Kind::kNodeLost);
    nodes.advance(10min + 1s, /*silent=*/1);
    EXPECT_THAT(nodes.expect<JobEnd>(0).error, HasSubstr("missing: node 1 (host1)"));
  }
}

TEST(Coordinator, GivesUpANodeOfWhichAMessageWasLost) {
  Nodes nodes(2);
  nodes.meet();
  nodes.say(1, Heartbeat{}, /*sequence=*/1);
  EXPECT_THAT(nodes.warnings, IsEmpty());
  nodes.say(1, Heartbeat{}, /*sequence=*/3);
  EXPECT_THAT(nodes.warnings, ElementsAre("node 1 (host1) is lost: a message from it was lost"));
}

TEST(Coordinator, ANewNode0ContinuesTheRunThatTheOthersKnow) {
  Nodes nodes(2, /*restarts=*/3);
  Hello survivor = nodes.hello(1);
  survivor.run = {"earlier", 2, 25s, 700};
  survivor.active_hook = {"fp16"};
  nodes.say(1, survivor);
  const auto order = nodes.expect<StartAttempt>(0);
  EXPECT_EQ(std::tie(order.run.id, order.run.attempts, order.run.elapsed, order.run.steps),
            std::tuple("earlier", 2, 25s, 700));
  EXPECT_EQ(order.hook.name, "fp16");
}

TEST(Coordinator, ASignalThatKillsSomeWorkersFirstIsStillAStop) {
  Nodes nodes(2, /*restarts=*/1);
  nodes.meet();
  nodes.fail(1, 128 + SIGTERM);
  nodes.say(0, Stop{SIGTERM});
  nodes.fail(0, 1, {}, /*lost_peer=*/true);
  const auto end = nodes.expect<JobEnd>(1);
  EXPECT_EQ(end.stop_signal, SIGTERM);
  EXPECT_FALSE(end.cause);
}

TEST(Coordinator, AStopThatComesAfterSuccessChangesNothing) {
  Nodes node(1);
  node.say(0, Stop{SIGTERM});
  node.succeed(0);
  EXPECT_EQ(node.expect<JobEnd>(0).exit_code, 0);
}

TEST(Coordinator, AStopIsNoSuccessEvenIfALostNodeHasJustBeenReplaced) {
  Nodes nodes(3, /*restarts=*/1);
  nodes.meet();
  nodes.say(1, Leave{"gone"});
  nodes.say(-1, nodes.hello(1));
  nodes.say(0, Stop{SIGTERM});
  for (const int node : {0, 2}) nodes.say(node, AttemptDone{});
  EXPECT_EQ(nodes.expect<JobEnd>(0).exit_code, 128 + SIGTERM);
}

TEST(Coordinator, AFailingAttemptCommitsNoSwitchAndTheNextIsAskedAgain) {
  Nodes node(1, /*restarts=*/1);
  node.say(0, SwitchRequest{{"fp16"}});
  node.say(0, AttemptFailing{});
  node.say(0, Vote{node.expect<Proposal>(0).generation, Vote::Kind::kAgree});
  node.fail(0, 1);
  node.advance(1s);
  EXPECT_FALSE(node.take<Decision>(0));
  EXPECT_EQ(node.expect<Proposal>(0).hook.name, "fp16");
}

TEST(Coordinator, BackOffDoublesAndALongAttemptResetsIt) {
  Nodes node(1, /*restarts=*/8);
  std::vector<Duration> delays;
  for (const Duration lifetime : {1s, 1s, 1s, 1s, 1s, 1s, 1s, 3600s}) {
    node.advance(lifetime);
    node.fail(0, 1);
    node.advance(delays.emplace_back(node.expect<Restart>(0).delay));
  }
  EXPECT_THAT(delays, ElementsAre(1s, 2s, 4s, 8s, 16s, 32s, 60s, 1s));
  node.fail(0, 4);
  EXPECT_EQ(node.expect<JobEnd>(0).exit_code, 4);
}

TEST(Coordinator, AResumedJobHasOnlyTheRestOfItsRestarts) {
  Nodes node(1, /*restarts=*/3, "", /*earlier_attempts=*/2);
  EXPECT_EQ(node.expect<StartAttempt>(0).run.attempts, 2);
  node.fail(0, 1);
  node.advance(1s);
  EXPECT_EQ(node.expect<StartAttempt>(0).run.attempts, 3);
  node.fail(0, 1);
  EXPECT_EQ(node.expect<JobEnd>(0).exit_code, 1);
}

TEST(Coordinator, ASwitchNeedsOneNodeToAgreeAndAllOthersToAgreeOrAbstain) {
  Nodes nodes(2);
  nodes.meet();
  nodes.say(1, SwitchRequest{{"fp16"}});
  const uint32_t generation = nodes.expect<Proposal>(0).generation;
  for (const int node : {0, 1}) nodes.say(node, Vote{generation, Vote::Kind::kAbstain});
  EXPECT_FALSE(nodes.take<Decision>(0));
  nodes.say(0, Vote{generation, Vote::Kind::kAgree});
  EXPECT_EQ(nodes.expect<Decision>(1).kind, Decision::Kind::kCommitted);
}

TEST(Coordinator, WhatANodeIsSentDoesNotGrowWithTheirNumber) {
  const auto bytes_among = [](int size) {
    Nodes nodes(size, /*restarts=*/1);
    nodes.meet();
    for (int node = 0; node < size; ++node) nodes.fail(node, 1);
    nodes.advance(5s);
    return nodes.bytes_for(1);
  };
  EXPECT_LT(bytes_among(256), bytes_among(2) + 24);  // the numbers have more digits
}

}  // namespace
}  // namespace ddpd::message
