#pragma once

#include "daemon/coordinator/step_window.hpp"

namespace ddpd {

/// Watches the steps under the hook that `hook: auto` has chosen, and says when to compare the
/// hooks again.
///
/// It does so if several windows of steps in a row differ from the figures of the choice. Each
/// comparison that this causes doubles their number, and calm halves it again, so conditions that
/// come and go are soon ignored. It also does so now and then without a cause: a hook that sends
/// very little does not show that its link has recovered.
class ConditionWatch {
 public:
  struct Trigger {
    std::string reason;
    /// Only communication has become slower, so a hook that has lost by sending more loses again.
    bool favours_compression = false;
  };

  /// What the choice was based on.
  struct Basis {
    StepTimes times;
    bool is_lossy = false;
    bool has_tried_any = false;  // so the job was disturbed
    bool is_in_doubt = false;
    double cost = 0;  // the seconds that the trials lost
  };

  void start(const Basis& basis);
  /// Forgets the steps so far, as after a restart.
  void interrupt();

  /// Call start() again after a trigger.
  std::optional<Trigger> add(const StepTimes& times);

 private:
  std::optional<Trigger> shift_in(const StepTimes& now) const;
  std::optional<Trigger> recheck();

  Basis basis_;
  StepWindow window_;
  int shifted_windows_ = 0;  // in a row
  int calm_windows_ = 0;     // in a row
  int64_t windows_ = 0;      // since the choice
  double seconds_ = 0;       // of those
  int backoff_ = 0;          // how often the wait for a lasting shift has been doubled
  int rechecks_ = 0;         // since the last shift
  bool has_seen_shift_ = false;
};

}  // namespace ddpd
