#include <gmock/gmock.h>

#include "tests/daemon/scripted_nodes.hpp"

namespace ddpd::message {
namespace {

NodePlacement two_to_four(std::string step = "") {
  return {.nodes = 4, .min_nodes = 2, .step = std::move(step)};
}

// Starts an attempt on the first `count` nodes.
void start_with(Nodes& nodes, int count) {
  for (int node = 1; node < count; ++node) nodes.say(node, nodes.hello(node));
  nodes.advance(30s);
  for (int node = 0; node < count; ++node)
    EXPECT_EQ(nodes.expect<StartAttempt>(node).ranks.nodes, count);
}

void end_attempt_on(Nodes& nodes, std::initializer_list<int> numbers) {
  for (const int node : numbers) nodes.say(node, AttemptDone{});
}

TEST(Elastic, StartsWhenTheLastCallIsOver) {
  Nodes nodes(two_to_four());
  nodes.advance(40s);
  nodes.say(1, nodes.hello(1));
  nodes.advance(29s);
  EXPECT_FALSE(nodes.take<StartAttempt>(0));
  nodes.advance(1s);
  EXPECT_EQ(nodes.expect<StartAttempt>(1).ranks.world_size, 4);
}

TEST(Elastic, StartsAtOnceWithAllNodes) {
  Nodes nodes(two_to_four());
  nodes.meet();
  EXPECT_EQ(nodes.expect<StartAttempt>(3).ranks.world_size, 8);
}

TEST(Elastic, TrainsThroughTheLastCallAndThenGrowsWithoutARestart) {
  Nodes nodes(two_to_four());
  start_with(nodes, 2);
  nodes.say(2, nodes.hello(2));
  nodes.advance(29s);
  EXPECT_FALSE(nodes.take<AbortAttempt>(0));
  nodes.advance(1s);
  EXPECT_EQ(nodes.expect<AbortAttempt>(0).newcomers, "node 2 (host2)");
  nodes.say(0, AttemptDone{});
  nodes.fail(1, 1, {}, /*lost_peer=*/true);  // it saw node 0's workers go before it was told
  EXPECT_FALSE(nodes.expect<Restart>(1).cause);
  const auto order = nodes.expect<StartAttempt>(2);
  EXPECT_EQ(std::tuple(order.run.attempts, order.run.restarts(), order.run.resizes),
            std::tuple(1, 0, 1));
  EXPECT_EQ(order.ranks.world_size, 6);
}

TEST(Elastic, AFailureDuringAResizeUsesARestart) {
  Nodes nodes(two_to_four());
  start_with(nodes, 3);
  nodes.say(3, nodes.hello(3));
  end_attempt_on(nodes, {0, 1});
  nodes.fail(2, 7);
  EXPECT_EQ(nodes.expect<JobEnd>(3).exit_code, 7);
}

TEST(Elastic, AJobThatIsFinishingTakesNobodyIn) {
  Nodes nodes(two_to_four());
  start_with(nodes, 3);
  nodes.succeed(0);
  nodes.say(3, nodes.hello(3));
  EXPECT_FALSE(nodes.take<AbortAttempt>(1));
  nodes.succeed(1);
  nodes.succeed(2);
  EXPECT_EQ(nodes.expect<JobEnd>(3).exit_code, 0);
}

TEST(Elastic, SurvivorsKeepTheirOrderAndANewcomerComesLast) {
  Nodes nodes(two_to_four());
  start_with(nodes, 4);
  nodes.say(1, Leave{});
  end_attempt_on(nodes, {0, 2, 3});
  nodes.advance(1s);
  EXPECT_EQ(nodes.expect<StartAttempt>(3).ranks, (RankAssignment{3, 2, 3, 4, 6, 4, 6, "2(x3)"}));

  Hello unnumbered = nodes.hello(1);
  unnumbered.node.reset();
  nodes.say(1, unnumbered);
  end_attempt_on(nodes, {0, 2, 3});
  const auto order = nodes.expect<StartAttempt>(1);
  EXPECT_EQ(std::tuple(order.ranks.node, order.ranks.group_rank, order.run.restarts()),
            std::tuple(4, 3, 0));
}

TEST(Elastic, ASpareWaitsUntilANodeIsLost) {
  Nodes nodes(NodePlacement{.nodes = 2, .min_nodes = 1});
  start_with(nodes, 2);
  nodes.say(2, nodes.hello(2));
  EXPECT_THAT(nodes.expect<Welcome>(2).note, testing::HasSubstr("spare"));
  EXPECT_FALSE(nodes.take<AbortAttempt>(0));
  nodes.say(1, Leave{});
  end_attempt_on(nodes, {0});
  nodes.advance(1s);
  EXPECT_EQ(nodes.expect<StartAttempt>(2).ranks.first_rank, 2);
}

TEST(Elastic, WaitsWithTooFewNodesUnlessTheyCannotComeBack) {
  for (const bool is_under_slurm : {false, true}) {
    Nodes nodes(two_to_four(is_under_slurm ? "a step" : ""));
    start_with(nodes, 4);
    for (const int node : {1, 2}) nodes.say(node, Leave{});
    end_attempt_on(nodes, {0, 3});
    nodes.advance(1s);
    EXPECT_EQ(nodes.expect<StartAttempt>(0).ranks.nodes, 2);
    nodes.say(3, Leave{});
    end_attempt_on(nodes, {0});
    nodes.advance(9min);
    EXPECT_EQ(nodes.take<JobEnd>(0).has_value(), is_under_slurm);
    if (is_under_slurm) continue;
    nodes.advance(2min);
    EXPECT_THAT(nodes.expect<JobEnd>(0).error, testing::HasSubstr("1 of at least 2 nodes"));
  }
}

TEST(Authentication, ANodeWithoutTheSecretCausesOneWarning) {
  Nodes nodes(2, /*restarts=*/1);
  Hello hello = nodes.hello(1);
  hello.is_signed = false;
  nodes.say(1, hello);
  nodes.fail(0, 1);
  nodes.say(1, AttemptDone{});
  nodes.advance(2s);
  EXPECT_FALSE(nodes.is_authenticated());
  EXPECT_THAT(nodes.warnings, testing::ElementsAre(testing::HasSubstr("not authenticated")));
}

TEST(Authentication, ASurvivorOfAnAuthenticatedJobEvictsThoseWhoSlippedIn) {
  Nodes nodes(3, /*restarts=*/1);
  Hello stranger = nodes.hello(1);
  stranger.is_signed = false;
  nodes.say(1, stranger);
  Hello survivor = nodes.hello(2);
  survivor.run.is_authenticated = true;
  nodes.say(2, survivor);
  EXPECT_TRUE(nodes.is_authenticated());
  EXPECT_TRUE(nodes.take<Rejection>(1));
  EXPECT_FALSE(nodes.take<StartAttempt>(0));
}

}  // namespace
}  // namespace ddpd::message
