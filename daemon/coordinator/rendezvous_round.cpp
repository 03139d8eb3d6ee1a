#include "daemon/coordinator/rendezvous_round.hpp"

#include <fmt/format.h>

#include "daemon/coordinator/timing.hpp"

namespace ddpd {

RendezvousRound::RendezvousRound(const RendezvousSpec& rendezvous, Time start_at, bool is_first)
    : rendezvous_(&rendezvous),
      start_at_(start_at),
      remind_at_(start_at + first_reminder(rendezvous)),
      give_up_at_(start_at + rendezvous.timeout),
      needs_last_call_(is_first) {}

RendezvousRound::Outcome RendezvousRound::advance(const NodeTable& nodes, const std::string& advice,
                                                  Time now) {
  if (!nodes.has_enough()) {
    needs_last_call_ = true;
    last_call_until_.reset();
    return wait_for_missing(nodes.describe_missing() + (advice.empty() ? "" : ". " + advice), now);
  }
  Outcome outcome{.until = start_at_};
  if (needs_last_call_ && nodes.vacancies() > 0) {
    if (!last_call_until_) {
      last_call_until_ = now + rendezvous_->last_call;
      outcome.text = fmt::format("the job has enough nodes; waiting up to {} for {} more",
                                 format_duration(rendezvous_->last_call), nodes.vacancies());
    }
    outcome.until = std::max(start_at_, *last_call_until_);
  }
  return now < outcome.until ? outcome : Outcome{Outcome::Kind::kStart};
}

RendezvousRound::Outcome RendezvousRound::wait_for_missing(const std::string& missing, Time now) {
  if (has_timed_out(now))
    return {.kind = Outcome::Kind::kGiveUp,
            .text = fmt::format("the nodes did not meet within {}; missing: {}",
                                format_duration(rendezvous_->timeout), missing)};
  Outcome outcome;
  if (now >= remind_at_) {
    remind_at_ = now + kRemindEvery;
    const auto left = std::chrono::ceil<std::chrono::seconds>(give_up_at_ - now);
    outcome.text = fmt::format("waiting up to {} more for {}", format_duration(left), missing);
  }
  outcome.until = std::min(give_up_at_, remind_at_);
  return outcome;
}

Time resize_due_at(const NodeTable& nodes, const RendezvousSpec& rendezvous) {
  if (nodes.waiting.empty() || nodes.vacancies() <= 0) return Time::max();
  const bool fills_job = std::ssize(nodes.waiting) >= nodes.vacancies();
  Time first = Time::max();
  for (const auto& [inbox, node] : nodes.waiting) first = std::min(first, node.admitted_at);
  return fills_job ? first : first + rendezvous.last_call;
}

}  // namespace ddpd
