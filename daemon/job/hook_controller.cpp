#include "daemon/job/hook_controller.hpp"

#include "common/text.hpp"
#include "daemon/job/job_log.hpp"
#include "protocol/hook_catalog.hpp"

namespace ddpd {

HookController::HookController(const JobContext& context, Listener listener)
    : context_(context),
      listener_(std::move(listener)),
      switch_(context.job.first_hook(), *this),
      tuning_(context.job.tuning),
      timer_(context.loop, [this] { poll(); }) {}

HookSpec HookController::requested() const {
  if (!tuning_ || !is_tuning()) return active();
  return {tuning_->requested.name, tuning_->requested.options, active().script_hook};
}

HookSpec HookController::next() const {
  if (!tuning_ || !is_tuning()) return active();
  return {tuning_->choice.name, tuning_->choice.options, active().script_hook};
}

// `auto` is not put to the workers' vote, so a job that cannot switch refuses it here.
void HookController::request(const HookSpec& hook, std::optional<Duration> timeout,
                             HookSwitch::Done done) {
  if (config::is_auto(hook) && hook != requested() && use_reader_) {
    const SwitchOutcome outcome{.refusal = use_reader_->read(active()).obstacle,
                                .is_refused = true};
    if (!outcome.refusal.empty()) {
      on_outcome(hook, outcome);
      return done(outcome);
    }
  }
  switch_.request(hook, timeout, std::move(done));
}

void HookController::receive(const message::ToNode& message) {
  if (const auto* update = std::get_if<TuningUpdate>(&message)) on_tuning(*update);
  if (switch_.receive(message)) timer_.once({});
}

void HookController::on_tuning(const TuningUpdate& update) {
  const bool is_off = update.state.phase == TuningState::kOff;
  if (is_off && !is_tuning()) return;
  const bool was_in_force = requested() == update.state.requested;
  tuning_ = update.state;
  if (!update.text.empty())
    context_.job.log->log(update.is_warning ? spdlog::level::warn : spdlog::level::info, "{}",
                          printable(update.text));
  if (context_.writer.is_open() && written_ != tuning_) {
    context_.writer.tuning_changed(update.state, context_.metrics.steps());
    written_ = tuning_;
  }
  listener_.on_change();
  if (!is_off) switch_.confirm_auto(update.state.requested, was_in_force);
}

void HookController::set_active(const HookSpec& hook) {
  if (switch_.set_active(hook)) on_active_changed();
}

void HookController::begin_attempt(Attempt& attempt) {
  attempt_ = &attempt;
  use_reader_.emplace(context_, attempt);
}

void HookController::end_attempt() {
  switch_.end_attempt();
  use_reader_.reset();
  attempt_ = nullptr;
}

std::optional<message::HookUse> HookController::read_use() {
  if (!is_tuning() || !use_reader_) return std::nullopt;
  return use_reader_->read(active());
}

switching::Proposer* HookController::proposer() {
  return attempt_ != nullptr && listener_.is_healthy() ? &attempt_->proposer() : nullptr;
}

std::string HookController::obstacle_to(const HookSpec& hook) {
  if (hook.encode().size() > switching::kMaxHookSpecBytes)
    return "its options are larger than 64 KiB";
  if (hook.servers() > 0 && context_.job.server.empty())
    return "there is no Python on PATH to find the parameter server with";
  if (hook.insists_on_shm() && attempt_->plan().ranks.nodes > 1)
    return "the job's nodes cannot share memory";
  return attempt_->obstacle_to_switch();
}

void HookController::poll() {
  timer_.at(switch_.poll());
  if (attempt_ != nullptr && !switch_.is_switching()) attempt_->drop_provisional_servers();
}

void HookController::on_switched(const HookSpec& previous, bool is_automatic) {
  if (is_tuning()) listener_.flush_steps();
  const std::string_view state = catalog::entry_of(previous.name).lost_at_restart;
  if (!state.empty() && !is_automatic)
    context_.job.log->warn("the switch drops hook {}'s {}", previous.name, state);
  context_.metrics.update([](JobInfo& info) { ++info.hook_switches; });
  attempt_->on_switched(active());
  on_active_changed();
}

void HookController::on_active_changed() {
  context_.metrics.update([this](JobInfo& info) { info.hook = active().name; });
  log_hook_warning(context_.job, active());
  context_.writer.hook_switched(active(), context_.metrics.steps());
  listener_.on_change();
}

void HookController::on_outcome(const HookSpec& hook, const SwitchOutcome& outcome) {
  context_.job.log->log(outcome.refusal.empty() ? spdlog::level::info : spdlog::level::warn, "{}",
                        outcome.describe(hook));
}

}  // namespace ddpd
