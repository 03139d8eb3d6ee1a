#include "daemon/job/near_switcher.hpp"

#include <fmt/ranges.h>

namespace ddpd {

using switching::Chair;

NearSwitcher::NearSwitcher(const Attempt::Context& job, World world)
    : job_(job), world_(std::move(world)), timer_(job.services.loop, [this] { poll(); }) {}

void NearSwitcher::request(Plan plan, std::optional<Duration> timeout, Done done) {
  leave_attempt("a later switch has replaced it");
  const Time now = Clock::now();
  request_ = std::make_unique<Request>(std::move(plan), now, timeout ? now + *timeout : Time::max(),
                                       std::move(done));
  timer_.once({});
}

void NearSwitcher::withdraw(const std::string& refusal, bool is_refused) {
  if (!request_) return;
  Request& request = *request_;
  if (request.chair != nullptr && !request.agreed_at &&
      take_verdict(request, request.chair->withdraw()))
    return;
  if (request.agreed_at) {
    finish({.step = request.chair->adopted_at_step()});
  } else if (!refusal.empty()) {
    finish({.refusal = refusal, .is_refused = is_refused});
  } else {
    request.chair = nullptr;
  }
}

void NearSwitcher::poll() {
  if (request_) advance(*request_);
  if (request_) timer_.once(next_poll(request_->made_at));
}

void NearSwitcher::advance(Request& request) {
  if (request.chair == nullptr) propose(request);
  if (!request_) return;
  if (request.chair != nullptr && !request.agreed_at &&
      take_verdict(request, request.chair->verdict()))
    return;

  if (request.agreed_at) {
    const auto step = request.chair->adopted_at_step();
    if (step || Clock::now() > *request.agreed_at + kPatienceForStep) finish({.step = step});
  } else if (Clock::now() >= request.deadline) {
    withdraw(fmt::format("no answer within {}: {}", exact(request.deadline - request.made_at),
                         why_late(request)),
             true);
  }
}

void NearSwitcher::propose(Request& request) {
  Chair* chair = world_.chair();
  if (chair == nullptr) return;
  if (const std::string obstacle = world_.obstacle(request.plan); !obstacle.empty()) {
    finish({.refusal = obstacle, .is_refused = true});
    return;
  }
  if (!world_.has_servers(request.plan)) return;
  chair->propose(request.plan);
  request.chair = chair;
}

// Returns whether that has ended the request.
bool NearSwitcher::take_verdict(Request& request, Chair::Verdict verdict) {
  if (verdict == Chair::Verdict::kCommitted) {
    request.agreed_at = Clock::now();
    world_.on_agreed(request.plan);
    return false;
  }
  const auto objection =
      verdict == Chair::Verdict::kWithdrawn ? request.chair->objection() : std::nullopt;
  if (objection) finish({.refusal = describe(job_, *objection), .is_refused = true});
  return objection.has_value();
}

std::string NearSwitcher::why_late(const Request& request) const {
  if (request.chair == nullptr)
    return world_.chair() == nullptr ? "the job is between two attempts"
                                     : "its parameter servers have not come up";
  const std::vector<size_t> ranks = request.chair->yet_to_vote();
  if (ranks.empty()) return "no worker has built a DistributedDataParallel model";
  return fmt::format("rank {} has not begun a step since", fmt::join(ranks, ", "));
}

void NearSwitcher::finish(const Outcome& outcome) {
  const std::unique_ptr<Request> request = std::move(request_);
  announce(job_, request->plan, outcome);
  request->done(outcome);
  world_.on_finished();
}

}  // namespace ddpd
