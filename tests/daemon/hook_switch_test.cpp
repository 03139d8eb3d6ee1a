#include "daemon/coordinator/hook_switch.hpp"

#include <gmock/gmock.h>

#include "common/sealed_memory.hpp"

namespace ddpd {
namespace {

using VoteKind = message::Vote::Kind;
using DecisionKind = message::Decision::Kind;

// A node with two workers that have built a model, whose votes the test casts.
class HookSwitchTest : public testing::Test, public HookSwitch::Env {
 protected:
  HookSwitchTest() { block.rank_slots[0].processes = block.rank_slots[1].processes = 1; }

  void propose(const std::string& hook) {
    proposal = {proposal.generation + 1, {hook}};
    hook_switch.request(proposal.hook, std::nullopt,
                        [this](const SwitchOutcome& outcome) { outcomes.push_back(outcome); });
    hook_switch.receive(proposal);
    hook_switch.poll();
  }
  void agree(size_t worker) {
    block.rank_slots[worker].agreed = proposal.generation;
    hook_switch.poll();
  }
  void decide(DecisionKind kind, const std::string& reason = "") {
    hook_switch.receive(message::Decision{proposal, kind, reason});
  }

  Time now() override { return {}; }
  bool send(const message::ToCoordinator& message) override {
    if (const auto* cast = std::get_if<message::Vote>(&message)) vote = *cast;
    has_reported_commit =
        has_reported_commit || std::holds_alternative<message::HookCommitted>(message);
    return true;
  }
  switching::Proposer* proposer() override { return &own_proposer; }
  int rank_of(size_t slot) override { return static_cast<int>(slot) + 4; }
  std::string obstacle_to(const HookSpec& /*hook*/) override { return ""; }
  bool ensure_servers_started(const HookSpec& /*hook*/) override { return true; }
  std::string server_failure() override { return failure_of_server; }
  void on_switched(const HookSpec& /*previous*/, bool /*is_automatic*/) override { ++switches; }
  void on_outcome(const HookSpec& /*hook*/, const SwitchOutcome& /*outcome*/) override {}

  SealedMemory memory{"test", sizeof(switching::ControlBlock)};
  switching::ControlBlock& block = *static_cast<switching::ControlBlock*>(memory.data());
  switching::Proposer own_proposer{block, 2};
  HookSwitch hook_switch{{"allreduce"}, *this};
  message::Proposal proposal;
  message::Vote vote;
  std::vector<SwitchOutcome> outcomes;
  std::string failure_of_server;
  bool has_reported_commit = false;
  int switches = 0;
};

TEST_F(HookSwitchTest, VotesOnceAllWorkersHaveAndAnswersWithTheStep) {
  propose("fp16");
  agree(0);
  EXPECT_EQ(vote.kind, VoteKind::kPending);
  agree(1);
  EXPECT_EQ(vote.kind, VoteKind::kAgree);
  decide(DecisionKind::kCommitted);
  EXPECT_EQ(hook_switch.active().name, "fp16");
  for (const size_t worker : {0, 1}) {
    block.rank_slots[worker].adopted_at_step = 12;
    block.rank_slots[worker].adopted = proposal.generation;
  }
  EXPECT_EQ(hook_switch.poll(), Time::max());
  EXPECT_EQ(outcomes.at(0).step, 12);
  EXPECT_EQ(switches, 1);
}

TEST_F(HookSwitchTest, TheHookInForceIsNotPutToTheWorkers) {
  propose("allreduce");
  EXPECT_EQ(vote.kind, VoteKind::kInForce);
  EXPECT_EQ(block.proposal.load().open, 0);
}

TEST_F(HookSwitchTest, WorkersThatHaveNoModelOrHaveFinishedDoNotVote) {
  block.rank_slots[0].processes = 0;
  propose("fp16");
  EXPECT_EQ(vote.kind, VoteKind::kPending);
  own_proposer.excuse(1);
  hook_switch.poll();
  EXPECT_EQ(vote.kind, VoteKind::kAbstain);
}

TEST_F(HookSwitchTest, ATimeoutNamesTheRanksThatAreLate) {
  propose("fp16");
  agree(0);
  decide(DecisionKind::kTimedOut, "no answer");
  EXPECT_EQ(outcomes.at(0).refusal, "no answer: rank 5 has not begun a step since");
  EXPECT_EQ(block.proposal.load().open, 0);
}

TEST_F(HookSwitchTest, ACommitByTheWorkersOverridesALateRefusal) {
  propose("fp16");
  block.proposal = {proposal.generation, 0};
  decide(DecisionKind::kTimedOut, "no answer");
  hook_switch.end_attempt();
  EXPECT_TRUE(has_reported_commit);
  EXPECT_EQ(hook_switch.active().name, "fp16");
  EXPECT_EQ(outcomes.at(0).refusal, "");
}

TEST_F(HookSwitchTest, AServerThatEndsIsAnObjection) {
  propose("fp16");
  failure_of_server = "server 0 ended";
  hook_switch.poll();
  EXPECT_EQ(std::tie(vote.kind, vote.objection), std::tuple(VoteKind::kObject, "server 0 ended"));
}

}  // namespace
}  // namespace ddpd
