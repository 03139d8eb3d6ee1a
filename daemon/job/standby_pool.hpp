#pragma once

#include "daemon/loop/event_loop.hpp"
#include "daemon/resolve/resolved_job.hpp"

namespace ddpd {

/// Holds the next attempt's processes, which are started ahead of time so that a restart need not
/// wait for Python to import torch. `Standby` is Attempt, except in tests.
template <typename Standby>
class StandbyPool {
 public:
  /// `is_due` is polled until it says that standbys can be started. `start` may return null.
  StandbyPool(EventLoop& loop, std::function<bool()> is_due,
              std::function<std::unique_ptr<Standby>(const AttemptPlan&)> start)
      : timer_(loop, [this, is_due = std::move(is_due), start = std::move(start)] {
          if (!is_due()) return;
          timer_.cancel();
          standby_ = start(plan_);
        }) {}

  /// Kills any standbys, and starts those for `plan` when that is due.
  void prepare(const AttemptPlan& plan) {
    standby_.reset();
    plan_ = plan;
    timer_.every(std::chrono::milliseconds(100));
  }

  /// Empties the pool. Returns the standbys if they have been started, and can serve this plan.
  std::unique_ptr<Standby> take(const AttemptPlan& plan) {
    std::unique_ptr<Standby> taken = plan_.has_standbys_for(plan) ? std::move(standby_) : nullptr;
    clear();
    return taken;
  }

  void clear() {
    timer_.cancel();
    standby_.reset();
  }

 private:
  AttemptPlan plan_;
  std::unique_ptr<Standby> standby_;
  Timer timer_;
};

}  // namespace ddpd
