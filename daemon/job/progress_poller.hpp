#pragma once

#include "daemon/job/attempt.hpp"

namespace ddpd {

/// Samples the progress of one attempt's processes a few times a second, and reports the idle ones
/// to the Coordinator. It also shows the stalls that the Coordinator finds.
class ProgressPoller {
 public:
  ProgressPoller(const JobContext& context, const Attempt& attempt,
                 std::function<void(const message::IdleRanks&)> report);
  ~ProgressPoller() { set_metrics({}); }

  /// Returns the process of this node that is to fail for the stall, if there is one.
  std::optional<size_t> on_event(const StallEvent& event);

  /// Stops sampling. Workers that are being stopped may well wait for one that has gone.
  void stop() { timer_.cancel(); }

  /// The current stall in words, with the age of those; empty if there is none.
  std::string text() const;
  const std::string& text_without_age() const { return text_; }

  /// The rank that a stall has failed the attempt for. Its worker may have spawned it.
  const ProcessId& blamed() const { return blamed_; }

 private:
  struct Tracked {
    RankProgressTracker tracker;
    size_t process = 0;   // of the attempt, which is that rank or has spawned it
    uint64_t sample = 0;  // the latest that it was in
  };

  void sample();
  Tracked& tracked_as(const ProcessId& id, size_t process);
  void set_metrics(const Stall& stall);

  const JobContext& context_;
  const Attempt& attempt_;
  std::function<void(const message::IdleRanks&)> report_;
  std::map<std::string, Tracked> tracked_;  // by the `rank` label
  ProcessId blamed_;
  Time sampled_at_ = Clock::now();
  uint64_t samples_ = 0;
  bool has_reported_any_ = false;
  std::string text_;
  Time text_at_;
  Timer timer_;
};

}  // namespace ddpd
