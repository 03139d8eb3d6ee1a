// What a live switch of hooks does to a Job.
#include "daemon/job/job.hpp"
#include "hooks/catalog/catalog.hpp"

namespace ddpd {

Switcher::World Job::switchers_world() {
  return {.chair = [this] { return supervisor_.is_running() ? attempt_->chair() : nullptr; },
          .obstacle = [this](const Plan& plan) { return obstacle_to(plan); },
          .has_servers = [this](const Plan& plan) { return has_servers(plan); },
          .on_agreed = [this](const Plan& plan) { take_hook(plan); },
          .on_finished = [this] { trial_over_.once({}); }};
}

std::string Job::obstacle_to(const Plan& plan) const {
  if (plan.encode().size() > switching::kMostPlanBytes) return "its options are larger than 64 KiB";
  if (plan.servers() > 0 && setting_.server.empty())
    return "there is no Python on PATH to find the parameter server with";
  if (plan.insists_on_shm() && record_.nodes > 1) return "the job's nodes cannot share memory";
  for (int seat = 0; seat < spec().workers_per_node; ++seat) {
    const int rank = members_[seat].index;
    const uint32_t milestones = metrics_->pulse(seat).milestones;
    if ((milestones & region::kStoodAside) != 0)
      return fmt::format("rank {} runs a model as plain DDP, for the reason in its log", rank);
    if ((milestones & region::kThin) != 0)
      return fmt::format("rank {}'s torch has no native hooks; `ddpd build-hooks` makes them",
                         rank);
    if ((milestones & region::kModelWrapped) != 0 && !attempt_->chair()->is_taken(seat))
      return fmt::format(
          "rank {} cannot reach the daemon's memory; its wrapper must pass on the DDPD_ variables",
          rank);
  }
  return "";
}

// New servers are on trial: until the workers agree, the failure of one only refuses the switch.
bool Job::has_servers(const Plan& plan) {
  const std::vector<Member> needed = setting_.members(plan);
  bool ready = true;
  for (size_t i = spec().workers_per_node; i < needed.size(); ++i) {
    if (i == members_.size()) {
      metrics_->add(members_.emplace_back(needed[i]).label());
      attempt_->start(i);
    }
    ready = ready && (metrics_->pulse(i).milestones & region::kServing) != 0;
  }
  return ready;
}

// They stay for good, since workers keep their connections.
void Job::add_members(const Plan& plan) {
  for (const std::vector<Member> needed = setting_.members(plan); supervised_ < needed.size();
       ++supervised_) {
    if (supervised_ == members_.size())
      metrics_->add(members_.emplace_back(needed[supervised_]).label());
    if (needed[supervised_].is_server) supervisor_.add_server();
  }
}

void Job::drop_servers_on_trial() {
  failed_on_trial_.reset();
  if (attempt_) attempt_->keep_only(supervised_);
  metrics_->keep_only(supervised_);
  members_.resize(supervised_);
}

void Job::take_hook(const Plan& plan) {
  add_members(plan);
  if (const auto state = catalog::entry_of(record_.hook).lost_at_restart; !state.empty())
    log().warn("the switch drops hook {}'s {}", record_.hook, state);
  if (!plan_before_switch_) plan_before_switch_ = spec().plan;
  metrics_->update([](JobFacts& facts) { ++facts.hook_switches; });
  set_plan(plan.with_optional_shm());
  if (const auto failed = std::exchange(failed_on_trial_, std::nullopt);
      failed && failed->first < supervised_)
    supervisor_.on_exit(failed->first, failed->second);
}

// Otherwise a hook that raises when it is called would use up every restart.
bool Job::blames_switch(const Failure& cause) const {
  if (!plan_before_switch_ || cause.exit.signal != 0 || cause.exit.lost_peer) return false;
  const JobSnapshot snapshot = metrics_->snapshot();
  return std::ranges::any_of(snapshot.workers[cause.process].measured.scalars,
                             [this](const auto& series) {
                               return series.first.family == Family::kHookErrors &&
                                      series.first.labels[1] == record_.hook && series.second > 0;
                             });
}

// Between two attempts.
void Job::restore_hook(const Plan& plan) {
  if (plan_before_switch_ && plan_before_switch_->encode() == plan.encode())
    log().warn("hook {} failed after a live switch, so the job goes back to {}", record_.hook,
               plan.hook);
  add_members(plan);
  set_plan(plan);
}

void Job::set_plan(const Plan& plan) {
  setting_.spec.plan = {plan.hook, plan.options, spec().plan.script_hook};
  record_.hook = plan.hook;
  metrics_->update([&plan](JobFacts& facts) { facts.hook = plan.hook; });
  warn_of_hook();
  writer_.hook_switched(plan, metrics_->steps());
  renew_standby();  // it has the old hook in its environment
  listener_.on_change();
}

void Job::warn_of_hook() const {
  if (const auto warning = catalog::entry_of(record_.hook).warning; !warning.empty())
    log().warn("{}", warning);
}

}  // namespace ddpd
