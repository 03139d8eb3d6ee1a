#include "daemon/coordinator/condition_watch.hpp"

#include <fmt/format.h>

#include <cmath>

namespace ddpd {
namespace {

constexpr size_t kWindowSteps = 10;
constexpr double kWindowSeconds = 0.5;

// These count windows.
constexpr int kLastingShift = 3;
constexpr int kCalm = 100;
constexpr int64_t kRecheck = 200;
constexpr int64_t kRecheckIfInDoubt = 5;

constexpr int kMaxBackoff = 6;
constexpr int kMaxRecheckDoublings = 4;
constexpr int kMaxRechecksForDoubt = 2;
constexpr double kRecheckBudget = 0.005;  // the share of the job's time that rechecks may lose

constexpr double kShift = 0.25;            // of the figure itself
constexpr double kMinExposedShift = 0.04;  // of a step

}  // namespace

void ConditionWatch::start(const Basis& basis) {
  if (has_seen_shift_ && basis.has_tried_any) backoff_ = std::min(backoff_ + 1, kMaxBackoff);
  has_seen_shift_ = false;
  basis_ = basis;
  windows_ = calm_windows_ = 0;
  seconds_ = 0;
  interrupt();
}

void ConditionWatch::interrupt() {
  window_ = {};
  shifted_windows_ = 0;
}

std::optional<ConditionWatch::Trigger> ConditionWatch::add(const StepTimes& times) {
  window_.add(times);
  if (!window_.spans(kWindowSteps, kWindowSeconds)) return std::nullopt;
  std::optional<Trigger> shift = shift_in(window_.medians());
  ++windows_;
  seconds_ += window_.seconds();
  window_ = {};
  if (!shift) {
    shifted_windows_ = 0;
    if (++calm_windows_ == kCalm) {
      calm_windows_ = 0;
      backoff_ = std::max(backoff_ - 1, 0);
    }
    return recheck();
  }
  calm_windows_ = 0;
  if (++shifted_windows_ < kLastingShift << backoff_) return std::nullopt;
  has_seen_shift_ = true;
  rechecks_ = 0;
  return shift;
}

// A longer step alone is a straggler's doing, which no hook mends. A shorter one may mean that a
// straggler hid the differences between the hooks.
std::optional<ConditionWatch::Trigger> ConditionWatch::shift_in(const StepTimes& now) const {
  const StepTimes& then = basis_.times;
  const auto trigger = [&](const char* what, double StepTimes::* part, bool favours_compression) {
    return Trigger{fmt::format("{} has gone from {} to {}", what, rounded_seconds(then.*part),
                               rounded_seconds(now.*part)),
                   favours_compression};
  };
  const bool is_busier = now.busy - then.busy > kShift * then.step;
  if (std::abs(now.exposed - then.exposed) >
      std::max(kShift * then.exposed, kMinExposedShift * std::max(then.step, now.step)))
    return trigger("exposed communication", &StepTimes::exposed,
                   now.exposed > then.exposed && !is_busier);
  if (is_busier || now.step < (1 - kShift) * then.step)
    return trigger("the step time", &StepTimes::step, false);
  if (basis_.is_lossy && now.latency < then.latency / 2)
    return trigger("the hook's latency", &StepTimes::latency, false);
  return std::nullopt;
}

std::optional<ConditionWatch::Trigger> ConditionWatch::recheck() {
  const int doublings = std::min(rechecks_, kMaxRecheckDoublings);
  const bool resolves_doubt = basis_.is_in_doubt && rechecks_ < kMaxRechecksForDoubt;
  const bool is_due = resolves_doubt ? windows_ >= kRecheckIfInDoubt << doublings
                                     : windows_ >= kRecheck << doublings &&
                                           kRecheckBudget * seconds_ >= basis_.cost;
  if (!is_due) return std::nullopt;
  ++rechecks_;
  return Trigger{resolves_doubt ? "a late rank disturbed the last trials"
                                : "the last trials were long ago"};
}

}  // namespace ddpd
