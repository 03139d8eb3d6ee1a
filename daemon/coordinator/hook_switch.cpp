#include "daemon/coordinator/hook_switch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/text.hpp"

namespace ddpd {
namespace {

using ProposalStatus = switching::Proposer::Status;

// A switch is certain once it is committed. This wait is only to learn the step's number.
constexpr std::chrono::seconds kStepTimeout{5};

}  // namespace

std::string SwitchOutcome::describe(const HookSpec& hook) const {
  const std::string name = printable(hook.describe());
  if (!refusal.empty()) return fmt::format("cannot switch to hook {}: {}", name, refusal);
  if (was_in_force) return fmt::format("hook {} is in force already", name);
  if (config::is_auto(hook)) return fmt::format("switched to hook {}", name);
  if (step) return fmt::format("switched to hook {} at step {}", name, *step);
  return fmt::format("all ranks have agreed to switch to hook {} at their next step", name);
}

bool HookSwitch::set_active(const HookSpec& hook) {
  if (hook == active_) return false;
  active_ = {hook.name, hook.options, active_.script_hook};
  requested_as_.reset();
  return true;
}

void HookSwitch::request(const HookSpec& hook, std::optional<Duration> timeout, Done done) {
  if (!env_.send(message::SwitchRequest{hook, timeout}))
    return done({.refusal = "the job's nodes have not met", .is_refused = true});
  requests_.emplace_back(hook, std::move(done));
}

void HookSwitch::confirm_auto(const HookSpec& hook, bool was_in_force) {
  if (std::ranges::any_of(requests_, [&hook](const auto& one) { return one.first == hook; }))
    answer(hook, {.was_in_force = was_in_force});
}

void HookSwitch::drop_requests(const std::string& reason) {
  while (!requests_.empty()) answer(HookSpec(requests_.front().first), {.refusal = reason});
}

bool HookSwitch::receive(const message::ToNode& message) {
  if (const auto* proposal = std::get_if<message::Proposal>(&message)) {
    close_current();
    current_ = {*proposal, env_.now()};
  } else if (const auto* decision = std::get_if<message::Decision>(&message)) {
    if (decision->proposal.generation != last_committed_) on_decision(*decision);
  } else {
    return false;
  }
  return true;
}

void HookSwitch::on_decision(const message::Decision& decision) {
  using Kind = message::Decision::Kind;
  std::string waited_for = decision.waited_for;
  if (current_ && current_->proposer != nullptr) {
    if (decision.kind == Kind::kCommitted) current_->proposer->commit();
    // On one node the workers may have committed just before a refusal came.
    if (current_->proposer->withdraw() == ProposalStatus::kCommitted) return adopt(*current_);
  }
  if (current_ && waited_for.empty()) waited_for = why_pending(*current_);
  current_.reset();
  if (decision.proposal.is_automatic) return;
  answer(decision.proposal.hook,
         {.refusal = printable(decision.reason +
                               (decision.kind == Kind::kTimedOut ? ": " + waited_for : "")),
          .is_refused = decision.kind == Kind::kRefused || decision.kind == Kind::kTimedOut,
          .was_in_force = decision.kind == Kind::kInForce});
}

Time HookSwitch::poll() {
  if (!current_) return Time::max();
  Switch& current = *current_;
  const switching::Proposer* proposer = current.proposer;
  if (proposer != nullptr &&
      (current.is_committed || proposer->status() == ProposalStatus::kCommitted)) {
    if (!current.is_committed) adopt(current);
    if (proposer->adopted_at_step() || proposer->voters().empty() ||
        env_.now() > current.since + kStepTimeout) {
      close_current();
      return Time::max();
    }
  } else if (current.vote != message::Vote::Kind::kObject) {
    vote(current);
  }
  return env_.now() + std::clamp<Duration>((env_.now() - current.since) / 16,
                                           std::chrono::milliseconds(2),
                                           std::chrono::milliseconds(250));
}

// A node with no voters abstains. It still posts the hook, for models that are built later.
void HookSwitch::vote(Switch& current) {
  using Kind = message::Vote::Kind;
  const auto& [generation, hook, is_automatic] = current.proposal;
  message::Vote vote{generation, Kind::kPending, env_.server_failure()};
  if (hook == active_ || hook == requested_as_) {
    vote.kind = Kind::kInForce;
  } else if (current.proposer == nullptr && env_.proposer() != nullptr && vote.objection.empty()) {
    vote.objection = env_.obstacle_to(hook);
    if (vote.objection.empty() && env_.ensure_servers_started(hook)) {
      current.proposer = env_.proposer();
      current.proposer->propose(hook, generation);
    }
  }
  if (const switching::Proposer* proposer = current.proposer) {
    if (proposer->yet_to_vote().empty())
      vote.kind = proposer->voters().empty() ? Kind::kAbstain : Kind::kAgree;
    if (const auto objection = proposer->objection())
      vote.objection =
          fmt::format("on rank {}, {}", env_.rank_of(objection->slot), objection->text);
  }
  if (!vote.objection.empty()) vote.kind = Kind::kObject;
  if (vote.kind != current.vote) env_.send(vote);
  current.vote = vote.kind;
}

std::string HookSwitch::why_pending(const Switch& current) const {
  if (env_.proposer() == nullptr) return "the job is between two attempts";
  if (current.proposer == nullptr) return "its parameter servers have not come up";
  std::vector<int> ranks;
  for (const size_t slot : current.proposer->yet_to_vote()) ranks.push_back(env_.rank_of(slot));
  return fmt::format("rank {} has not begun a step since", fmt::join(ranks, ", "));
}

void HookSwitch::adopt(Switch& current) {
  const auto& [generation, hook, is_automatic] = current.proposal;
  const HookSpec previous = active_;
  current.is_committed = true;
  current.since = env_.now();
  last_committed_ = generation;
  set_active(hook.with_optional_shm());
  requested_as_ = hook;
  env_.send(message::HookCommitted{generation, hook, is_automatic});
  env_.on_switched(previous, is_automatic);
}

void HookSwitch::end_attempt() {
  close_current();
  last_committed_ = 0;  // a new Coordinator counts from 1 again
}

void HookSwitch::close_current() {
  const std::optional<Switch> ended = std::exchange(current_, std::nullopt);
  if (ended && ended->is_committed && !ended->proposal.is_automatic)
    answer(ended->proposal.hook, {.step = ended->proposer->adopted_at_step()});
}

void HookSwitch::answer(const HookSpec& hook, const SwitchOutcome& outcome) {
  env_.on_outcome(hook, outcome);
  for (auto& request : std::exchange(requests_, {})) {
    if (request.first == hook) {
      request.second(outcome);
    } else {
      requests_.push_back(std::move(request));
    }
  }
}

}  // namespace ddpd
