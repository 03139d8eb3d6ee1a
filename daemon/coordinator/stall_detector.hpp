#pragma once

#include "config/job_spec.hpp"
#include "daemon/coordinator/stall_search.hpp"

namespace ddpd {

/// Turns the statuses of one attempt's ranks, as they come in, into events.
class StallDetector {
 public:
  explicit StallDetector(StallSpec spec) : spec_(spec) {}

  /// A node must report each rank that has made no step for this long.
  static Duration report_after(const StallSpec& spec);
  /// It repeats that report so often: more rarely in a large job, so that node 0 keeps up.
  static Duration report_period(int world_size);

  /// `has_all_ranks` says that no rank of the job is missing from `statuses`. kStalled comes again
  /// if the culprits change. kFail comes once, and after kStalled.
  std::optional<StallEvent> update(std::span<const RankStatus> statuses, bool has_all_ranks,
                                   Time now);

  /// Returns the stall in which `rank` was waiting for a culprit when a waiting rank failed, if
  /// that stall was announced or has ended in a timeout. A timeout ends the ranks that wait, and
  /// not the culprit.
  const Stall* stall_that_held(const ProcessId& rank) const;

  /// Whether a rank has timed out in waiting for a known culprit.
  bool has_timed_out() const { return has_timed_out_; }

 private:
  /// The stall to announce, and whether it has lasted long enough to fail the attempt.
  struct Verdict {
    Stall stall;
    bool is_fatal = false;
  };

  std::optional<Verdict> judge(std::span<const RankStatus> statuses, bool has_all_ranks) const;
  void remember(std::span<const RankStatus> statuses, const std::optional<Verdict>& verdict);

  StallSpec spec_;
  std::vector<std::string> announced_;  // the kind, the place and the culprits of the last kStalled
  Time announced_at_;
  Time began_at_;
  bool has_failed_ = false;

  std::optional<Stall> latest_;  // however short; it stays once one of its waiters has failed
  bool is_latest_announced_ = false;
  bool has_timed_out_ = false;
};

}  // namespace ddpd
