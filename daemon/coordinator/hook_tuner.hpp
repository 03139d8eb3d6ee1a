#pragma once

#include "config/auto_hook.hpp"
#include "daemon/coordinator/condition_watch.hpp"
#include "daemon/coordinator/trial_round.hpp"

namespace ddpd {

/// A new state of `hook: auto`, and what to log about it.
struct TuningUpdate {
  TuningState state;
  std::string text;  // may be empty
  bool is_warning = false;
};

/// Decides which hook a job with `hook: auto` runs, from its steps. It alternates between a
/// TrialRound and a ConditionWatch, and bans hooks that are too lossy or that fail. It does no I/O
/// and reads no clock.
class HookTuner {
 public:
  /// Continues from `state`, whose choice must be one of its candidates.
  explicit HookTuner(TuningState state);

  const TuningState& state() const { return state_; }
  /// The hook that should be in force: the choice, or the one on trial.
  const HookSpec& wanted() const { return candidates_[wanted_]; }

  /// `hook` is the one that the step ran under.
  void add(const HookSpec& hook, const JobStep& step);
  /// Takes a reading of that hook's compression error.
  void add_error(const HookSpec& hook, double error);

  /// Stops measuring and trying, because the job cannot switch hooks or cannot be measured.
  void block(const std::string& reason);
  void unblock();

  /// Gives up a round of trials, and begins it anew with the next steps.
  void interrupt();
  /// The attempt has failed under `hook`. `is_to_blame` says that the hook raised an error.
  void on_failure(const HookSpec& hook, bool is_to_blame);

  /// Returns the changes of state since the last call.
  std::vector<TuningUpdate> take_updates() { return std::exchange(updates_, {}); }

 private:
  size_t index_of(const HookSpec& hook) const;
  bool is_banned(size_t candidate) const;
  void want(size_t candidate);
  void begin_round(ConditionWatch::Trigger trigger);
  void follow_round();
  void conclude(const TrialRound& round);
  void ban(size_t candidate, const std::string& reason);
  void enter(TuningState::Phase phase, std::string detail, std::string text = "",
             bool is_warning = false);

  TuningState state_;
  config::AutoHook options_;
  std::vector<HookSpec> candidates_;
  size_t choice_;
  size_t wanted_;
  int warm_up_ = 0;  // the steps that are still to be skipped

  std::optional<TrialRound> round_;  // none while the choice is being watched
  ConditionWatch::Trigger trigger_;  // of the round; it has no reason if nothing is chosen yet
  ConditionWatch watch_;
  std::optional<uint64_t> postponed_until_;

  std::map<size_t, double> errors_;  // the largest of each hook, in this round
  std::map<size_t, int> failed_trials_;
  bool has_said_blocked_ = false;
  std::vector<TuningUpdate> updates_;
};

}  // namespace ddpd
