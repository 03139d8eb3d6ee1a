#include "daemon/coordinator/hook_tuner.hpp"

#include <fmt/ranges.h>

namespace ddpd {
namespace {

// DDP rebuilds its buckets in an attempt's first steps.
constexpr uint64_t kAttemptWarmUp = 4;
// A step or two may still run under the old hook, and the new one's first allocates its buffers.
constexpr int kSwitchWarmUp = 3;

uint64_t start_step_of(const HookSpec& hook) {
  return hook.options.contains("start_step") ? hook.integer("start_step") : 0;
}

std::string figures_of(const HookTrial& trial) {
  return fmt::format("{} under {} ({} exposed{})", rounded_seconds(trial.times.step), trial.hook,
                     rounded_seconds(trial.times.exposed),
                     trial.error ? fmt::format(", error {:.2g}", *trial.error) : "");
}

}  // namespace

HookTuner::HookTuner(TuningState state)
    : state_(std::move(state)),
      options_(config::AutoHook::of(state_.requested)),
      candidates_(options_.candidates()),
      choice_(index_of(state_.choice)),
      wanted_(choice_) {
  const auto basis =
      std::ranges::find(state_.trials, config::brief_yaml(state_.choice), &HookTrial::hook);
  if (state_.phase != TuningState::kSettled || basis == state_.trials.end()) {
    state_.phase = TuningState::kMeasuring;
    state_.detail = TuningState::initial(state_.requested).detail;
    begin_round({});
    return;
  }
  watch_.start({.times = basis->times, .is_lossy = choice_ >= TrialRound::kFirstLossy});
}

// Returns the number of candidates for a hook that is none of them.
size_t HookTuner::index_of(const HookSpec& hook) const {
  return std::ranges::find(candidates_, hook) - candidates_.begin();
}

bool HookTuner::is_banned(size_t candidate) const {
  return candidate != TrialRound::kAllReduce &&
         std::ranges::count(state_.banned, config::brief_yaml(candidates_[candidate])) > 0;
}

void HookTuner::want(size_t candidate) {
  if (candidate != wanted_) warm_up_ = kSwitchWarmUp;
  wanted_ = candidate;
}

void HookTuner::add(const HookSpec& hook, const JobStep& step) {
  if (state_.phase == TuningState::kBlocked) return;
  if (hook != wanted()) {
    warm_up_ = kSwitchWarmUp;
  } else if (step.number < kAttemptWarmUp + start_step_of(hook) || warm_up_ > 0) {
    warm_up_ = std::max(warm_up_ - 1, 0);
  } else if (round_) {
    round_->add(step);
    follow_round();
  } else if (postponed_until_ && step.number >= *postponed_until_) {
    begin_round({"a hook's start_step has come", /*favours_compression=*/true});
  } else if (auto trigger = watch_.add(step.times)) {
    begin_round(std::move(*trigger));
  }
}

void HookTuner::add_error(const HookSpec& hook, double error) {
  const size_t candidate = index_of(hook);
  if (candidate < TrialRound::kFirstLossy || candidate == candidates_.size()) return;
  errors_[candidate] = std::max(errors_[candidate], error);
  if (options_.max_error && error > *options_.max_error)
    ban(candidate, fmt::format("its compression error, {:.3g}, has passed max_error, {}", error,
                               *options_.max_error));
}

void HookTuner::begin_round(ConditionWatch::Trigger trigger) {
  trigger_ = std::move(trigger);
  const bool skips_preferred = trigger_.favours_compression && choice_ >= TrialRound::kFirstLossy;
  std::map<size_t, uint64_t> challengers;
  for (size_t i = skips_preferred ? choice_ : 0; i < candidates_.size(); ++i) {
    if (i != choice_ && !is_banned(i)) challengers[i] = start_step_of(candidates_[i]);
  }
  round_.emplace(choice_, std::move(challengers));
  errors_.clear();
  want(choice_);
}

void HookTuner::follow_round() {
  if (!round_) return;
  if (round_->is_over()) {
    conclude(*round_);
    round_.reset();
    return;
  }
  want(round_->current());
  if (wanted_ == choice_ || state_.phase == TuningState::kTrying) return;
  const std::string text = "hook auto is trying other hooks" +
                           (trigger_.reason.empty() ? "" : ", since " + trigger_.reason);
  enter(TuningState::kTrying, text, text);
}

void HookTuner::conclude(const TrialRound& round) {
  const size_t winner = round.winner();
  const StepTimes& times = round.results().at(winner).times;
  std::vector<HookTrial> trials;
  std::vector<std::string> figures;
  double cost = 0;
  for (const auto& [hook, result] : round.results()) {
    HookTrial& trial =
        trials.emplace_back(config::brief_yaml(candidates_[hook]), result.steps, result.times);
    if (errors_.contains(hook)) trial.error = errors_[hook];
    figures.push_back(figures_of(trial));
    cost += static_cast<double>(result.steps + kSwitchWarmUp) *
            std::max(0.0, result.times.step - times.step);
  }
  watch_.start(
      {times, winner >= TrialRound::kFirstLossy, round.has_tried_any(), round.is_in_doubt(), cost});
  postponed_until_ = round.postponed_until();
  has_said_blocked_ = false;
  // The job has noticed nothing of such a round, so it is no news.
  if (!round.has_tried_any() && state_.phase == TuningState::kSettled) return;

  const std::string name = config::brief_yaml(candidates_[winner]);
  const std::string detail = fmt::format(
      "hook auto {} {}{}. A step takes {}{}", winner == choice_ ? "keeps" : "has chosen", name,
      round.has_tried_any() ? "" : " and tries nothing, since " + round.why_none_was_tried(),
      fmt::join(figures, ", "), state_.describe_bans());
  choice_ = winner;
  want(winner);
  state_.choice = candidates_[winner];
  state_.trials = std::move(trials);
  enter(TuningState::kSettled, detail, detail + ". For the job file: hook: " + name);
}

void HookTuner::ban(size_t candidate, const std::string& reason) {
  if (candidate == TrialRound::kAllReduce || is_banned(candidate)) return;
  const std::string name = config::brief_yaml(candidates_[candidate]);
  const std::string text = fmt::format("hook auto has banned {}: {}", name, reason);
  state_.banned.push_back(name);
  if (candidate != choice_) {
    enter(state_.phase, state_.detail, text, /*is_warning=*/true);
    if (round_) round_->disqualify(candidate);
    return follow_round();
  }
  choice_ = TrialRound::kAllReduce;
  state_.choice = candidates_[choice_];
  state_.trials.clear();
  begin_round({name + " is banned"});
  enter(state_.phase == TuningState::kBlocked ? state_.phase : TuningState::kMeasuring, text, text,
        /*is_warning=*/true);
}

void HookTuner::block(const std::string& reason) {
  if (state_.phase == TuningState::kBlocked) return;
  begin_round({});
  const std::string text = "hook auto tries nothing: " + reason;
  enter(TuningState::kBlocked, text, has_said_blocked_ ? "" : text, !has_said_blocked_);
  has_said_blocked_ = true;
}

void HookTuner::unblock() {
  if (state_.phase == TuningState::kBlocked)
    enter(TuningState::kMeasuring, TuningState::initial(state_.requested).detail);
}

void HookTuner::interrupt() {
  watch_.interrupt();
  if (round_) begin_round(trigger_);
  if (state_.phase == TuningState::kTrying)
    enter(TuningState::kMeasuring, "hook auto is measuring again, after an interruption");
}

// A hook can also fail an attempt without raising an error, as by running out of memory. One such
// failure may be chance, but its trials must not use up all restarts.
void HookTuner::on_failure(const HookSpec& hook, bool is_to_blame) {
  const size_t candidate = index_of(hook);
  interrupt();
  if (candidate == candidates_.size()) return;
  if (is_to_blame) {
    ban(candidate, "it has raised an error");
  } else if (candidate != choice_ && ++failed_trials_[candidate] == 2) {
    ban(candidate, "two attempts have failed while it was on trial");
  }
}

void HookTuner::enter(TuningState::Phase phase, std::string detail, std::string text,
                      bool is_warning) {
  state_.phase = phase;
  state_.detail = std::move(detail);
  updates_.push_back({state_, std::move(text), is_warning});
}

}  // namespace ddpd
