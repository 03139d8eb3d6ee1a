// What a live switch of hooks does to a Job.
#include "daemon/job/job.hpp"
#include "hooks/catalog/catalog.hpp"

namespace ddpd {

std::string Job::obstacle_to(const Plan& plan) const {
  std::error_code ignored;
  if (plan.encode().size() > switching::kMostPlanBytes) return "its options are larger than 64 KiB";
  if (plan.servers() > 0 && !exists(context_.services.layout.server(), ignored))
    return "this ddpd was built without the parameter server";
  for (int rank = 0; rank < spec().workers_per_node; ++rank) {
    const uint32_t milestones = metrics_->pulse(rank).milestones;
    if ((milestones & region::kStoodAside) != 0)
      return fmt::format("rank {} runs a model as plain DDP, for the reason in its log", rank);
    if ((milestones & region::kModelWrapped) != 0 && !attempt_->chair()->is_taken(rank))
      return fmt::format(
          "rank {} cannot reach the daemon's memory; its wrapper must pass on the DDPD_ variables",
          rank);
  }
  return "";
}

// New servers are on trial: until the workers agree, the failure of one only refuses the switch.
bool Job::has_servers(const Plan& plan) {
  const auto workers = static_cast<size_t>(spec().workers_per_node);
  bool ready = true;
  for (size_t i = workers; i < workers + plan.servers(); ++i) {
    if (i == members_.size()) {
      metrics_->add(members_.emplace_back(true, static_cast<int>(i - workers)).label());
      attempt_->start(i);
    }
    ready = ready && (metrics_->pulse(i).milestones & region::kServing) != 0;
  }
  return ready;
}

void Job::drop_servers_on_trial() {
  if (attempt_) attempt_->keep_only(supervised_);
  metrics_->keep_only(supervised_);
  members_.resize(supervised_);
}

void Job::take_hook(const Plan& plan) {
  // They stay for good, since workers keep their connections.
  for (; supervised_ < static_cast<size_t>(spec().workers_per_node) + plan.servers(); ++supervised_)
    supervisor_.add_server();
  if (const auto state = catalog::entry_of(record_.hook).lost_at_restart; !state.empty())
    log().warn("the switch drops hook {}'s {}", record_.hook, state);
  if (!plan_before_switch_) plan_before_switch_ = spec().plan;
  metrics_->update([](JobFacts& facts) { ++facts.hook_switches; });
  set_plan(plan.with_optional_shm());
}

// Otherwise a hook that raises when it is called would use up every restart.
void Job::undo_switch_if_at_fault(const Failure& cause) {
  if (!plan_before_switch_ || cause.exit.signal != 0 || cause.exit.lost_peer) return;
  const JobSnapshot snapshot = metrics_->snapshot();
  for (const auto& [key, count] : snapshot.workers[cause.process].measured.scalars) {
    if (key.family != Family::kHookErrors || key.labels[1] != record_.hook || count == 0) continue;
    log().warn("hook {} failed after a live switch, so the job goes back to {}", record_.hook,
               plan_before_switch_->hook);
    set_plan(*plan_before_switch_);
    return;
  }
}

void Job::set_plan(const Plan& plan) {
  setting_.spec.plan = plan;
  record_.hook = plan.hook;
  metrics_->update([&plan](JobFacts& facts) { facts.hook = plan.hook; });
  warn_of_hook();
  writer_.hook_switched(plan);
  renew_standby();  // it has the old hook in its environment
  listener_.on_change();
}

void Job::warn_of_hook() const {
  if (const auto warning = catalog::entry_of(record_.hook).warning; !warning.empty())
    log().warn("{}", warning);
}

}  // namespace ddpd
