#include "daemon/coordinator/stall_detector.hpp"

#include <algorithm>

#include "daemon/coordinator/mismatch.hpp"

namespace ddpd {
namespace {

constexpr std::chrono::seconds kShortestStall{1};  // that may explain a timeout
constexpr std::chrono::seconds kMismatchAfter{2};
constexpr std::chrono::seconds kTimeToExit{10};  // Python needs seconds to unload torch
constexpr std::chrono::seconds kMinEventInterval{1};

// A worker that holds the GIL needs over 1 s to save its stacks. In a mismatch, none holds it.
Duration time_for_stacks(const Stall& stall) {
  return std::chrono::milliseconds(stall.kind == RootCause::Kind::kMismatch ? 700 : 2000);
}

// The shorter of warn_after and fail_after.
Duration threshold_of(const auto& limits) {
  return std::min(limits.warn_after.value_or(Duration::max()),
                  limits.fail_after.value_or(Duration::max()));
}

std::vector<std::string> labels_of(const Stall& stall) {
  std::vector<std::string> labels{std::to_string(static_cast<int>(stall.kind)),
                                  stall.is_in_step ? "step" : "script"};
  for (const ProcessId& culprit : stall.culprits) labels.push_back(culprit.label());
  return labels;
}

bool is_waiter(const Stall& stall, const ProcessId& process) {
  return std::ranges::binary_search(stall.waiters, process.index, {}, &ProcessId::index) &&
         !process.is_server;
}

}  // namespace

Duration StallDetector::report_after(const StallSpec& spec) {
  return std::min<Duration>(
      {threshold_of(spec) / 4, threshold_of(spec.no_progress) / 4, kShortestStall});
}

Duration StallDetector::report_period(int world_size) {
  return std::chrono::milliseconds(400) * (1 + (world_size / 1024));
}

std::optional<StallDetector::Verdict> StallDetector::judge(std::span<const RankStatus> statuses,
                                                           bool has_all_ranks) const {
  const auto has_reached = [](const Stall& stall, std::optional<Duration> limit) {
    return limit && stall.waited >= *limit;
  };
  std::optional<Stall> stall;
  if (has_all_ranks) {
    stall = find_mismatch(statuses, spec_.fail_on_mismatch
                                        ? kMismatchAfter
                                        : std::max<Duration>(kMismatchAfter, threshold_of(spec_)));
    if (stall && spec_.fail_on_mismatch) return Verdict{*stall, /*is_fatal=*/true};
  }
  if (!stall) stall = find_stall(statuses, threshold_of(spec_));
  if (!stall && has_all_ranks)
    stall = find_hang_at_exit(statuses, std::max<Duration>(threshold_of(spec_), kTimeToExit));
  if (stall) stall->counts = stall->is_in_step || spec_.include_script;
  if (stall && !stall->counts && !has_reached(*stall, spec_.warn_after)) stall.reset();
  const bool is_fatal = stall && stall->counts && has_reached(*stall, spec_.fail_after);

  const std::optional<Stall> idle =
      has_all_ranks ? find_lack_of_progress(statuses, threshold_of(spec_.no_progress))
                    : std::nullopt;
  if (!idle) return stall ? std::optional(Verdict{*stall, is_fatal}) : std::nullopt;
  // If ranks wait, what they wait for says more than that there are no steps.
  if (!stall) stall = find_stall(statuses, threshold_of(spec_.no_progress) / 2);
  Verdict verdict{stall.value_or(*idle),
                  is_fatal || has_reached(*idle, spec_.no_progress.fail_after)};
  verdict.stall.counts = verdict.stall.counts || verdict.is_fatal;
  return verdict;
}

// A rank that aborts looks frozen while it releases its device, which can take seconds.
void StallDetector::remember(std::span<const RankStatus> statuses,
                             const std::optional<Verdict>& verdict) {
  bool has_waiter_failed = false;
  for (const RankStatus& one : statuses) {
    if (!latest_ || !is_waiter(*latest_, one.id)) continue;
    has_waiter_failed = has_waiter_failed || one.state != RankStatus::State::kRunning ||
                        one.script.peer_error != PeerError::kNone;
    has_timed_out_ = has_timed_out_ ||
                     (one.script.peer_error == PeerError::kTimeout && !latest_->culprits.empty());
  }
  if (has_waiter_failed) return;
  has_timed_out_ = false;
  is_latest_announced_ = verdict && !verdict->stall.waiters.empty();
  latest_ = verdict && is_latest_announced_ ? verdict->stall : find_stall(statuses, kShortestStall);
}

std::optional<StallEvent> StallDetector::update(std::span<const RankStatus> statuses,
                                                bool has_all_ranks, Time now) {
  if (has_failed_) return std::nullopt;
  const std::optional<Verdict> verdict = judge(statuses, has_all_ranks);
  remember(statuses, verdict);
  if (!verdict) {
    if (announced_.empty()) return std::nullopt;
    announced_.clear();
    return StallEvent{StallEvent::Kind::kOver};
  }

  const Stall& stall = verdict->stall;
  if (announced_.empty()) began_at_ = now;
  if (verdict->is_fatal && now >= began_at_ + time_for_stacks(stall)) {
    has_failed_ = true;
    return StallEvent{StallEvent::Kind::kFail, stall};
  }
  // Events get rarer as the stall goes on, so that a changing culprit does not flood the log.
  if (!announced_.empty() &&
      (announced_ == labels_of(stall) ||
       now < announced_at_ + kMinEventInterval + (announced_at_ - began_at_)))
    return std::nullopt;
  announced_ = labels_of(stall);
  announced_at_ = now;
  return StallEvent{StallEvent::Kind::kStalled, stall};
}

const Stall* StallDetector::stall_that_held(const ProcessId& rank) const {
  const bool is_evidence = latest_ && !latest_->culprits.empty() &&
                           (is_latest_announced_ || has_timed_out_) && is_waiter(*latest_, rank);
  return is_evidence ? &*latest_ : nullptr;
}

}  // namespace ddpd
