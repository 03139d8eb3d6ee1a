#include "daemon/job/far_switcher.hpp"

#include "common/text.hpp"
#include "config/hook_reader.hpp"
#include "config/job_writer.hpp"

namespace ddpd {

FarSwitcher::FarSwitcher(const Attempt::Context& job, World world, cluster::Membership& membership)
    : job_(job),
      world_(std::move(world)),
      membership_(membership),
      timer_(job.services.loop, [this] { poll(); }) {}

void FarSwitcher::request(Plan plan, std::optional<Duration> timeout, Done done) {
  if (!membership_.is_linked()) {
    done({.refusal = "the job's nodes have not met", .is_refused = true});
    return;
  }
  membership_.tell({{"kind", "switch"},
                    {"hook", config::to_yaml(plan)},
                    {"timeout", timeout ? Json(in_seconds(*timeout)) : Json()}});
  requests_.emplace_back(std::move(plan), std::move(done));
}

void FarSwitcher::leave_attempt(const std::string& refusal) {
  if (const auto vote = std::move(vote_); vote && vote->agreed_at)
    finish(vote->plan, {.step = vote->chair->adopted_at_step()});
  while (!refusal.empty() && !requests_.empty())
    finish(Plan(requests_.front().first), {.refusal = refusal});
}

void FarSwitcher::object(const std::string& why) {
  if (vote_) cast(why);
}

void FarSwitcher::on_propose(const Json& message) {
  leave_attempt("");
  vote_ = std::make_unique<Vote>(config::parse_hook(message.at("hook").get<std::string>()),
                                 message.at("generation"), Clock::now());
  timer_.once({});
}

void FarSwitcher::on_decide(const Json& message) {
  const Plan plan = config::parse_hook(message.at("hook").get<std::string>());
  const std::string refusal = printable(message.value("refusal", ""));
  const bool is_open = vote_ && !vote_->agreed_at;
  if (message.value("is_in_force", false)) {
    finish(plan, {.was_in_force = true});
  } else if (!refusal.empty()) {
    if (is_open && vote_->chair != nullptr) vote_->chair->withdraw();
    if (is_open) vote_.reset();
    finish(plan, {.refusal = refusal, .is_refused = message.at("is_refused")});
  } else if (is_open && vote_->chair != nullptr) {
    vote_->chair->commit();
    vote_->agreed_at = vote_->opened_at = Clock::now();
    timer_.once({});
    world_.on_agreed(plan);
  }
}

void FarSwitcher::poll() {
  if (!vote_) return;
  Vote& vote = *vote_;
  if (!vote.agreed_at) {
    collect(vote);
  } else if (vote.chair->adopted_at_step() || Clock::now() > *vote.agreed_at + kPatienceForStep) {
    leave_attempt("");
    return;
  }
  if (!vote.is_cast || vote.agreed_at) timer_.once(next_poll(vote.opened_at));
}

void FarSwitcher::collect(Vote& vote) {
  switching::Chair* chair = world_.chair();
  if (chair == nullptr || vote.is_cast) return;
  if (vote.chair == nullptr) {
    if (const std::string obstacle = world_.obstacle(vote.plan); !obstacle.empty()) {
      cast(obstacle);
    } else if (world_.has_servers(vote.plan)) {
      (vote.chair = chair)->propose(vote.plan, vote.generation);
    }
  } else if (const auto objection = chair->objection()) {
    cast(describe(job_, *objection));
  } else if (chair->all_agree()) {
    cast("");
  }
}

void FarSwitcher::cast(const std::string& objection) {
  vote_->is_cast = true;
  membership_.tell({{"kind", "vote"}, {"generation", vote_->generation}, {"objection", objection}});
}

void FarSwitcher::finish(const Plan& plan, const Outcome& outcome) {
  announce(job_, plan, outcome);
  for (auto& request : std::exchange(requests_, {})) {
    if (request.first.encode() == plan.encode()) {
      request.second(outcome);
    } else {
      requests_.push_back(std::move(request));
    }
  }
  world_.on_finished();
}

}  // namespace ddpd
