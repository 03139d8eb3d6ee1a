#include "daemon/job/hook_switch.hpp"

#include <fmt/ranges.h>

#include "common/text.hpp"

namespace ddpd {
namespace {

using switching::Chair;

constexpr std::chrono::milliseconds kShortestPoll{2};
constexpr std::chrono::milliseconds kLongestPoll{250};

// The switch is certain once it is agreed. This only waits for the step's number.
constexpr std::chrono::seconds kPatienceForStep{5};

}  // namespace

std::string HookSwitch::Outcome::describe(const Plan& plan) const {
  const std::string hook = printable(plan.describe());
  if (!refusal.empty()) return fmt::format("cannot switch to hook {}: {}", hook, refusal);
  if (step) return fmt::format("switched to hook {} at step {}", hook, *step);
  return fmt::format("all ranks have agreed to switch to hook {} at their next step", hook);
}

HookSwitch::HookSwitch(const Attempt::Context& job, World world)
    : job_(job), world_(std::move(world)), timer_(job.services.loop, [this] { poll(); }) {}

void HookSwitch::request(Plan plan, std::optional<Duration> timeout, Done done) {
  leave_attempt("a later switch has replaced it");
  const Time now = Clock::now();
  request_ = std::make_unique<Request>(std::move(plan), now, timeout ? now + *timeout : Time::max(),
                                       std::move(done));
  timer_.once({});
}

void HookSwitch::leave_attempt(const std::string& refusal, bool is_refused) {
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

void HookSwitch::poll() {
  if (request_) advance(*request_);
  if (request_)
    timer_.once(
        std::clamp<Duration>((Clock::now() - request_->made_at) / 16, kShortestPoll, kLongestPoll));
}

void HookSwitch::advance(Request& request) {
  if (request.chair == nullptr) propose(request);
  if (!request_) return;
  if (request.chair != nullptr && !request.agreed_at &&
      take_verdict(request, request.chair->verdict()))
    return;

  if (request.agreed_at) {
    const auto step = request.chair->adopted_at_step();
    if (step || Clock::now() > *request.agreed_at + kPatienceForStep) finish({.step = step});
  } else if (Clock::now() >= request.deadline) {
    leave_attempt(fmt::format("no answer within {}: {}", exact(request.deadline - request.made_at),
                              why_late(request)),
                  true);
  }
}

void HookSwitch::propose(Request& request) {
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
bool HookSwitch::take_verdict(Request& request, Chair::Verdict verdict) {
  if (verdict == Chair::Verdict::kCommitted) {
    request.agreed_at = Clock::now();
    world_.on_agreed(request.plan);
    return false;
  }
  const auto objection =
      verdict == Chair::Verdict::kWithdrawn ? request.chair->objection() : std::nullopt;
  if (objection)
    finish({.refusal = fmt::format("on rank {}, {}", objection->seat, printable(objection->text)),
            .is_refused = true});
  return objection.has_value();
}

std::string HookSwitch::why_late(const Request& request) const {
  if (request.chair == nullptr)
    return world_.chair() == nullptr ? "the job is between two attempts"
                                     : "its parameter servers have not come up";
  const std::vector<size_t> ranks = request.chair->yet_to_vote();
  if (ranks.empty()) return "no worker has built a DistributedDataParallel model";
  return fmt::format("rank {} has not begun a step since", fmt::join(ranks, ", "));
}

void HookSwitch::finish(const Outcome& outcome) {
  const std::unique_ptr<Request> request = std::move(request_);
  job_.setting.log->log(outcome.refusal.empty() ? spdlog::level::info : spdlog::level::warn, "{}",
                        outcome.describe(request->plan));
  request->done(outcome);
  world_.on_finished();
}

}  // namespace ddpd
