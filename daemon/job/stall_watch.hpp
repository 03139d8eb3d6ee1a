#pragma once

#include "daemon/job/attempt.hpp"
#include "daemon/stalls/stall.hpp"

namespace ddpd {

/// Looks at one attempt's processes a few times a second, and makes stalls known.
class StallWatch {
 public:
  struct Listener {
    /// On several nodes, where the Leader judges.
    std::function<void(Json message)> tell_leader;
    std::function<void(size_t process)> on_fail;
  };

  StallWatch(const Attempt::Context& job, int attempt, Listener listener);
  StallWatch(const StallWatch&) = delete;
  StallWatch& operator=(const StallWatch&) = delete;
  ~StallWatch() { show({}); }

  void hear(const StallJudge::News& news);
  /// Workers that are being stopped may well wait for one that has gone.
  void rest() { timer_.cancel(); }

  /// What was last said; empty if there is no stall.
  std::string text() const;

 private:
  void look();
  void show(const Stall& stall);

  const Attempt::Context& job_;
  int attempt_;
  Listener listener_;
  StallJudge judge_;
  std::vector<Vigil> vigils_;
  std::string text_;
  Time heard_at_;
  Time looked_at_ = Clock::now();
  uint64_t looks_ = 0;
  bool has_told_of_any_ = false;
  Timer timer_;
};

}  // namespace ddpd
