#include "daemon/coordinator/switch_coordinator.hpp"

namespace ddpd {

using VoteKind = message::Vote::Kind;

void SwitchCoordinator::on_request(const message::SwitchRequest& request, Time now) {
  const Time deadline = request.timeout ? now + *request.timeout : Time::max();
  if (is_open_ && !proposal_.is_automatic && proposal_.hook == request.hook) {
    deadline_ = std::min(deadline_, deadline);
    return;
  }
  if (is_open_) decide(Decision::Kind::kReplaced, "a later switch has replaced it");
  proposal_.hook = request.hook;
  proposal_.is_automatic = false;
  is_open_ = true;
  requested_at_ = now;
  deadline_ = deadline;
  propose();
}

void SwitchCoordinator::propose_automatically(const HookSpec& wanted) {
  if (is_open_ || !takes_votes_) return;
  proposal_.hook = wanted;
  proposal_.is_automatic = is_open_ = true;
  deadline_ = Time::max();
  propose();
}

void SwitchCoordinator::withdraw(const std::string& reason) {
  last_withdrawn_ = proposal_.generation;
  if (is_open_) decide(Decision::Kind::kReplaced, reason);
}

// While an attempt runs, only the nodes can say that the hook is in force already: workers may just
// have committed another.
void SwitchCoordinator::propose() {
  ++proposal_.generation;
  for (auto& [inbox, node] : nodes_.by_inbox) node.vote = VoteKind::kPending;
  if (is_running_) {
    nodes_.broadcast(proposal_);
  } else if (proposal_.hook == hook) {
    decide(Decision::Kind::kInForce);
  }
}

void SwitchCoordinator::on_vote(NodeTable::Node& node, const message::Vote& vote) {
  if (!is_open_ || !takes_votes_ || vote.generation != proposal_.generation) return;
  node.vote = vote.kind;
  const auto anyone_votes = [this](VoteKind kind) {
    return std::ranges::any_of(nodes_.by_inbox,
                               [kind](const auto& entry) { return entry.second.vote == kind; });
  };
  if (vote.kind == VoteKind::kObject) {
    decide(Decision::Kind::kRefused, vote.objection);
  } else if (vote.kind == VoteKind::kInForce) {
    decide(Decision::Kind::kInForce);
  } else if (anyone_votes(VoteKind::kAgree) && !anyone_votes(VoteKind::kPending)) {
    on_committed({proposal_.generation, proposal_.hook, proposal_.is_automatic});
  }
}

// It holds even for a proposal that has been refused meanwhile, since the workers have switched.
void SwitchCoordinator::on_committed(const message::HookCommitted& committed) {
  if (config::is_auto(committed.hook)) throw std::runtime_error("workers cannot run hook auto");
  if (committed.generation <= last_committed_) return;
  last_committed_ = committed.generation;
  hook = committed.hook.with_optional_shm();
  if (!committed.is_automatic && committed.generation > last_withdrawn_)
    outcomes_.has_user_chosen = true;
  if (is_open_ && committed.generation == proposal_.generation) decide(Decision::Kind::kCommitted);
}

void SwitchCoordinator::set_running(bool is_running) {
  is_running_ = takes_votes_ = is_running;
  if (is_open_ && is_running) propose();
}

Time SwitchCoordinator::advance(Time now) {
  if (!is_open_) return Time::max();
  if (now < deadline_) return deadline_;
  const std::string late =
      nodes_.names_of([](const NodeTable::Node& node) { return node.vote == VoteKind::kPending; });
  std::string waited_for = "some rank has not begun a step since, on " + late;
  if (nodes_.by_inbox.size() == 1) waited_for.clear();
  if (late.empty()) waited_for = "no worker has built a DistributedDataParallel model";
  if (!takes_votes_) waited_for = "the job is between two attempts";
  decide(Decision::Kind::kTimedOut,
         "no answer within " + format_duration(deadline_ - requested_at_), waited_for);
  return Time::max();
}

void SwitchCoordinator::decide(Decision::Kind kind, const std::string& reason,
                               const std::string& late) {
  is_open_ = false;
  if (kind == Decision::Kind::kInForce && !proposal_.is_automatic) outcomes_.has_user_chosen = true;
  if (kind == Decision::Kind::kRefused && proposal_.is_automatic)
    outcomes_.automatic_refusal = reason;
  nodes_.broadcast(Decision{proposal_, kind, reason, late});
}

}  // namespace ddpd
