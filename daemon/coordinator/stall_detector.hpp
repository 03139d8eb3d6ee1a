#pragma once

#include <span>

#include "config/job_spec.hpp"
#include "daemon/coordinator/rank_status.hpp"

// A stall is a long wait of some ranks for others. A long time with no step is not one: while
// nobody waits, an evaluation or a checkpoint may take as long as it likes.
namespace ddpd {

struct Stall {
  /// The processes that are waited for. If there are none, the network may be at fault.
  std::vector<ProcessId> culprits;
  std::vector<ProcessId> waiters;  // not sent to other nodes
  ProcessId blamed;                // the first culprit, or else the rank that has waited longest
  bool is_in_ddp = false;
  bool is_in_step = false;  // the wait is not only in the script's own collectives
  bool counts = false;      // for the metrics and fail_after; otherwise it only gets a warning
  Duration waited{};
  std::string text;
};

struct StallEvent {
  enum class Kind { kStalled, kOver, kFail };
  Kind kind = Kind::kOver;
  Stall stall;
};

/// Finds ranks that have waited for `threshold`, and those that they wait for. `statuses` need only
/// have the processes that have made no step for half of that time.
std::optional<Stall> find_stall(std::span<const RankStatus> statuses, Duration threshold);

/// Turns the statuses of one attempt's ranks, as they come in, into events.
class StallDetector {
 public:
  explicit StallDetector(StallSpec spec) : spec_(spec) {}

  /// The shorter of warn_after and fail_after; none if both are `never`.
  static std::optional<Duration> threshold_of(const StallSpec& spec);

  /// kStalled comes again if the culprits change. kFail comes once, and after kStalled.
  std::optional<StallEvent> update(std::span<const RankStatus> statuses, Time now);

  /// Returns the announced stall in which `rank` was waiting for a culprit, if that stall still
  /// lasted when a waiting rank died. A backend's timeout ends the ranks that wait, not the
  /// culprit.
  const Stall* stall_that_held(const ProcessId& rank) const;

 private:
  StallSpec spec_;
  std::vector<std::string> announced_;  // the place and the culprits of the last kStalled
  std::optional<Stall> current_;
  Time announced_at_;
  Time began_at_;
  bool has_failed_ = false;
};

}  // namespace ddpd
