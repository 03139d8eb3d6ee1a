#include "daemon/coordinator/tuning_coordinator.hpp"

#include <gmock/gmock.h>

#include "config/hook_reader.hpp"
#include "daemon/coordinator/codec.hpp"

namespace ddpd {
namespace {

// Two nodes of one rank each, on a link where int8 pays. All messages go through the codec.
class TuningCoordinatorTest : public testing::Test {
 protected:
  using Ballot = message::Vote::Kind;

  TuningCoordinatorTest() {
    for (const int node : {0, 1}) nodes.add(std::to_string(node), {.node = node}, {});
    nodes.assign_ranks(0);
    tuning.continue_from({.active_hook = requested});
    start_attempt();
  }

  void start_attempt() {
    steps = {};
    tuning.on_attempt_started(2);
    switches.set_running(true);
  }
  void fail_attempt(bool blames_switch = false) {
    switches.set_running(false);
    tuning.on_attempt_failed(blames_switch);
  }
  void say(int number, const message::ToCoordinator& sent) {
    using Body = message::ToCoordinator;
    const Body body = message::decode<Body>(encode(message::Envelope<Body>{"a", 0, sent})).body;
    NodeTable::Node& node = nodes.by_inbox[std::to_string(number)];
    if (const auto* cast = std::get_if<message::Vote>(&body)) switches.on_vote(node, *cast);
    tuning.receive(node, body, {});
  }
  void ask_for(const std::string& hook) {
    say(1, message::SwitchRequest{config::parse_hook(hook)});
  }
  void vote(Ballot kind) {
    for (const int node : {0, 1}) say(node, message::Vote{proposal.generation, kind, "it objects"});
  }
  void report(int node, const HookSpec& hook, const std::string& obstacle = "") {
    constexpr size_t kSteps = 16;
    std::array<uint64_t, region::kStepParts> parts{};
    parts[region::kGradients] = hook.name == "int8" ? 10'000'000 : 40'000'000;
    parts[region::kWhole] = parts[region::kGradients] + 20'000'000;
    message::HookUse use{hook.describe(), obstacle};
    use.path.add("gloo_dense_allreduce");
    say(node,
        message::StepReport{{{.rank = node, .first = steps[node], .steps = {kSteps, parts}}}, use});
    steps[node] += kSteps;
  }
  void train() {
    for (const int node : {0, 1}) report(node, HookSpec(switches.hook));
  }
  void settle() {
    for (int i = 0; i < 4; ++i) {
      train();
      vote(Ballot::kAgree);
    }
    ASSERT_EQ(state.phase, TuningState::kSettled);
  }
  void deliver(const message::Envelope<message::ToNode>& envelope) {
    if (envelope.inbox != "1") return;
    const message::ToNode body = message::decode<message::ToNode>(encode(envelope)).body;
    if (const auto* proposed = std::get_if<message::Proposal>(&body)) proposal = *proposed;
    if (const auto* update = std::get_if<TuningUpdate>(&body)) {
      state = update->state;
      if (update->is_warning) warnings.push_back(update->text);
    }
  }

  const HookSpec requested = config::parse_hook("{name: auto, allow: [int8]}");
  message::Proposal proposal;
  TuningState state;
  std::vector<std::string> warnings;
  std::array<uint64_t, 2> steps{};
  NodePlacement placement{.nodes = 2};
  NodeTable nodes{placement, [this](const auto& envelope) { deliver(envelope); }};
  SwitchCoordinator switches{nodes};
  TuningCoordinator tuning{nodes, switches};
};

TEST_F(TuningCoordinatorTest, StartsWithAllreduceAndRestartsWithItsChoice) {
  EXPECT_EQ(switches.hook.name, "allreduce");
  settle();
  fail_attempt();
  EXPECT_EQ(switches.hook.name, "int8");
  EXPECT_EQ(tuning.requested(), requested);
}

TEST_F(TuningCoordinatorTest, DoesNotCountStepsThatOneNodeRanUnderTheOldHook) {
  const HookSpec old = switches.hook;
  train();
  vote(Ballot::kAgree);
  report(0, switches.hook);
  report(1, old);
  EXPECT_EQ(proposal.hook.name, "int8");
  train();
  EXPECT_EQ(proposal.hook.name, "allreduce");
}

TEST_F(TuningCoordinatorTest, NeitherATrialNorItsProposalOutlastsTheAttempt) {
  train();
  const uint32_t generation = proposal.generation;
  fail_attempt();
  start_attempt();
  EXPECT_EQ(proposal.generation, generation);
  train();
  vote(Ballot::kAgree);
  ASSERT_EQ(switches.hook.name, "int8");
  fail_attempt();
  EXPECT_EQ(switches.hook.name, "allreduce");
}

TEST_F(TuningCoordinatorTest, AUsersSwitchEndsTheTuningOnlyIfItSucceeds) {
  ask_for("fp16");
  train();
  EXPECT_EQ(proposal.hook.name, "fp16");
  vote(Ballot::kObject);
  train();
  EXPECT_TRUE(proposal.is_automatic);

  ask_for("int8");
  EXPECT_FALSE(proposal.is_automatic);
  vote(Ballot::kAgree);
  EXPECT_EQ(state.phase, TuningState::kOff);
  EXPECT_EQ(tuning.requested().name, "int8");
}

TEST_F(TuningCoordinatorTest, AUsersSwitchThatRaisesGoesBackToAuto) {
  settle();
  ask_for("fp16");
  vote(Ballot::kAgree);
  fail_attempt(/*blames_switch=*/true);
  EXPECT_EQ(tuning.requested(), requested);
  EXPECT_EQ(switches.hook.name, "int8");
}

TEST_F(TuningCoordinatorTest, LeavesAHookThatTheNewOptionsDoNotAllow) {
  settle();
  ask_for("auto");
  train();
  vote(Ballot::kAgree);
  EXPECT_EQ(switches.hook.name, "allreduce");
}

TEST_F(TuningCoordinatorTest, DoesNotBanAHookForTheErrorOfAnotherOfItsName) {
  const auto report_error = [this](double error) {
    message::HookUse use{.hook = switches.hook.describe(), .error = error};
    say(0, message::StepReport{{}, use});
  };
  ask_for("{name: auto, allow: [{name: powersgd, rank: 8}, powersgd], max_error: 0.5}");
  for (int i = 0; i < 2; ++i) {
    train();
    vote(Ballot::kAgree);
  }
  report_error(0.9);
  EXPECT_THAT(state.banned, testing::IsEmpty());
  train();
  report_error(0.9);
  EXPECT_THAT(state.banned, testing::ElementsAre("powersgd"));
}

TEST_F(TuningCoordinatorTest, ABanHoldsUntilMaxErrorIsRaised) {
  const std::string strict = "{name: auto, allow: [int8], max_error: 0.1}";
  ask_for(strict);
  settle();
  say(0, message::StepReport{{}, message::HookUse{.hook = switches.hook.describe(), .error = 0.2}});
  ask_for("int8");
  vote(Ballot::kInForce);
  EXPECT_THAT(state.detail, testing::HasSubstr("`ddpd switch-hook '" + strict + "'` turns it on"));

  ask_for(strict);
  EXPECT_EQ(state.choice.name, "allreduce");
  settle();
  EXPECT_THAT(state.detail, testing::EndsWith("Banned: int8"));
  ask_for("{name: auto, allow: [bf16, int8], max_error: 0.1}");
  EXPECT_THAT(state.banned, testing::ElementsAre("int8"));
  ask_for("{name: auto, allow: [int8], max_error: 0.3}");
  EXPECT_THAT(state.banned, testing::IsEmpty());
}

TEST_F(TuningCoordinatorTest, SaysOnceThatTheWorkersRefuse) {
  for (int attempt = 1; attempt <= 2; ++attempt) {
    for (int i = 0; i < 5; ++i) {
      train();
      vote(Ballot::kObject);
    }
    EXPECT_EQ(proposal.generation, attempt);
    fail_attempt();
    start_attempt();
  }
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("tries nothing: it objects")));
}

TEST_F(TuningCoordinatorTest, ProposesNothingWhileAnyNodeHasAnObstacle) {
  for (int i = 0; i < 3; ++i) {
    report(1, switches.hook, "no DDP model");
    report(0, switches.hook);
  }
  EXPECT_EQ(std::pair(state.phase, proposal.generation), std::pair(TuningState::kBlocked, 0U));
  settle();
}

}  // namespace
}  // namespace ddpd
