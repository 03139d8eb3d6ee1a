#include "daemon/coordinator/stall_detector.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/text.hpp"
#include "daemon/coordinator/wait_graph.hpp"

namespace ddpd {
namespace {

using region::Source;
using RankStatuses = std::vector<const RankStatus*>;

constexpr std::chrono::seconds kTimeForStacks{2};  // a worker that holds the GIL needs over 1 s
constexpr std::chrono::seconds kMinEventInterval{1};

region::StepPosition position_in(const RankStatus& status, uint64_t model) {
  return status.positions.contains(model) ? status.positions.at(model) : region::StepPosition{};
}

// The waiting rank that has come furthest, which shows best what is waited for. A host may be any
// number of steps ahead of its device, so presumed waits come last, and of those the earliest.
const RankStatus& lead_of(const RankStatuses& waiters) {
  const RankStatus* lead = *std::ranges::min_element(waiters, {}, [](const RankStatus* one) {
    return std::tuple(one->is_presumed, one->waits_in, -one->waited);
  });
  for (const RankStatus* other : waiters) {
    if (other->is_presumed != lead->is_presumed || other->waits_in != lead->waits_in ||
        other->model != lead->model)
      continue;
    const auto order = position_in(*other, lead->model) <=> position_in(*lead, lead->model);
    if (lead->is_presumed ? std::is_lt(order) : std::is_gt(order)) lead = other;
  }
  return *lead;
}

// Frozen processes are blamed first, and then ranks that are not waiting. A rank that waits in
// another collective than the lead may be a victim, so it is blamed last.
RankStatuses culprits_of(std::span<const RankStatus> statuses, const RankStatuses& waiters,
                         const RankStatus& lead) {
  RankStatuses frozen;
  RankStatuses absent;
  RankStatuses mismatched;
  for (const RankStatus& one : statuses) {
    const bool is_peer = one.id.is_server ? lead.waits_in == Source::kGradients
                                          : lead.model == 0 || one.positions.contains(lead.model);
    if (!is_peer) continue;
    const bool is_behind = position_in(one, lead.model) < position_in(lead, lead.model);
    if (one.state == RankStatus::State::kFrozen) {
      frozen.push_back(&one);
    } else if (one.id.is_server) {
      continue;
    } else if (!std::ranges::binary_search(waiters, &one)) {
      const bool is_idle = one.waits_in == Source::kNone || one.state == RankStatus::State::kGone;
      if (is_behind || lead.model == 0 || lead.waits_in != Source::kGradients)
        (is_idle ? absent : mismatched).push_back(&one);
    } else if (is_behind ||
               (lead.waits_in == Source::kBuffers && one.waits_in == Source::kScript)) {
      mismatched.push_back(&one);
    }
  }
  if (!frozen.empty()) return frozen;
  return absent.empty() ? mismatched : absent;
}

bool is_in_ddp(const RankStatus& waiter) {
  return waiter.model != 0 || waiter.waits_in == Source::kBuffers;
}

// DDP's buckets need not go through a process group, so there the models' positions decide. But a
// rank that is behind in those may only be waiting for another, as in a pipeline.
std::vector<Holdup> holdups_of(std::span<const RankStatus> statuses, const RankStatuses& waiters,
                               const RankStatus& lead, const RankStatuses& behind) {
  if (!is_in_ddp(lead)) return find_holdups(statuses, waiters);
  const bool waits_too = !behind.empty() && behind.front()->state == RankStatus::State::kRunning &&
                         behind.front()->waits_in != Source::kNone;
  return waits_too ? find_holdups(statuses, behind) : std::vector<Holdup>();
}

std::string describe_wait(const RankStatus& waiter) {
  if (waiter.waits_in == Source::kGradients) return "the reduction of gradients";
  if (waiter.waits_in == Source::kBuffers) return "DDP's broadcast";
  const char* whose = waiter.waits_in == Source::kModel ? "a collective of the step"
                                                        : "a collective outside the step";
  if (waiter.collective.op == region::Op::kNone) return whose;
  return fmt::format("{} ({})", whose, region::name_of(waiter.collective.op));
}

const char* describe_state(const RankStatus& culprit) {
  if (culprit.state == RankStatus::State::kFrozen) return ": it is stopped or frozen";
  return culprit.state == RankStatus::State::kGone ? ": it has exited" : "";
}

std::string describe_holdup(const Holdup& holdup) {
  const RankStatus& culprit = *holdup.culprit;
  const Awaited& awaited = holdup.waiter->collective;
  std::string missed;
  if (awaited.op == region::Op::kSend) {
    missed = "called recv for the send of " + holdup.waiter->id.name();
  } else if (awaited.op == region::Op::kRecv) {
    missed = "called send for the recv of " + holdup.waiter->id.name();
  } else {
    missed = fmt::format(
        "{} {}, collective {} of group {}",
        culprit.groups.at(awaited.group).sequence < awaited.sequence ? "started" : "finished",
        region::name_of(awaited.op), awaited.sequence, printable(awaited.group_label));
  }
  const std::string step =
      culprit.positions.size() == 1
          ? fmt::format(", in step {}", uint64_t{culprit.positions.begin()->second.step})
          : "";
  return fmt::format("{} on {} has not {}{}{}", culprit.id.name(), printable(culprit.host), missed,
                     step, describe_state(culprit));
}

std::string describe_culprit(const RankStatus& culprit, const RankStatus& lead) {
  std::string text = fmt::format("{} on {}", culprit.id.name(), printable(culprit.host));
  const region::StepPosition goal = position_in(lead, lead.model);
  const region::StepPosition own = position_in(culprit, lead.model);
  if (culprit.id.is_server) return text + " is stopped or frozen";
  if (lead.model == 0) {
    text += " has not joined in";
  } else if (own < goal || lead.waits_in == Source::kBuffers) {
    text += fmt::format(" has not reached step {}, bucket {}", uint64_t{goal.step},
                        own.step == goal.step ? uint64_t{own.buckets} : 0);
  } else {
    text += fmt::format(" has not finished step {}", uint64_t{goal.step});
  }
  if (culprit.state != RankStatus::State::kRunning || culprit.waits_in == Source::kNone)
    return text + describe_state(culprit);
  return fmt::format(
      "{}: it waits in {} instead{}", text, describe_wait(culprit),
      lead.waits_in == Source::kGradients ? ", so it may have skipped backward" : "");
}

std::string names_of(std::span<const RankStatus* const> some) {
  std::vector<std::string> names;
  names.reserve(some.size());
  for (const RankStatus* one : some) names.push_back(one->id.name());
  return join_truncated(names);
}

// Under DDP, all waiters are listed under the wait of the one that has come furthest.
std::string describe_waiters(const RankStatuses& waiters, const RankStatus& lead) {
  std::map<std::string, RankStatuses> by_wait;
  for (const RankStatus* one : waiters)
    by_wait[describe_wait(is_in_ddp(lead) ? lead : *one)].push_back(one);
  std::string text;
  for (const auto& [wait, some] : by_wait)
    text += fmt::format("{}in {}: {}", text.empty() ? "" : "; ", wait, names_of(some));
  return text;
}

std::vector<std::string> labels_of(const Stall& stall) {
  std::vector<std::string> labels{stall.is_in_step ? "step" : "script"};
  for (const ProcessId& culprit : stall.culprits) labels.push_back(culprit.label());
  return labels;
}

bool is_waiter(const Stall& stall, const ProcessId& process) {
  return std::ranges::count(stall.waiters, process) > 0;
}

}  // namespace

std::optional<Stall> find_stall(std::span<const RankStatus> statuses, Duration threshold) {
  RankStatuses waiters;
  Stall stall;
  for (const RankStatus& one : statuses) {
    if (one.state == RankStatus::State::kRunning && one.waits_in != Source::kNone &&
        one.waited >= threshold / 2)
      waiters.push_back(&one);
  }
  if (std::ranges::none_of(waiters,
                           [=](const RankStatus* one) { return one->waited >= threshold; }))
    return std::nullopt;

  const RankStatus& lead = lead_of(waiters);
  RankStatuses culprits = culprits_of(statuses, waiters, lead);
  const std::vector<Holdup> holdups = holdups_of(statuses, waiters, lead, culprits);
  if (!holdups.empty()) culprits.clear();
  for (const Holdup& holdup : holdups) culprits.push_back(holdup.culprit);
  stall.is_in_ddp = is_in_ddp(lead);
  stall.is_in_step = lead.waits_in != Source::kScript;
  stall.blamed = (culprits.empty() ? lead : *culprits.front()).id;
  for (const RankStatus* culprit : culprits) stall.culprits.push_back(culprit->id);
  const std::set<const RankStatus*> blamed(culprits.begin(), culprits.end());
  std::erase_if(waiters, [&](const RankStatus* one) { return blamed.contains(one); });
  RankStatuses unreadable;
  for (const RankStatus* one : waiters) {
    stall.waiters.push_back(one->id);
    if (one->is_presumed) unreadable.push_back(one);
    if (one->waits_in != Source::kScript || !stall.is_in_step)
      stall.waited = std::max(stall.waited, one->waited);
  }

  if (!culprits.empty()) {
    stall.text = holdups.empty() ? describe_culprit(*culprits.front(), lead)
                                 : describe_holdup(holdups.front());
    if (culprits.size() > 1)
      stall.text += "; also missing: " + names_of(std::span(culprits).subspan(1));
  } else if (!unreadable.empty()) {
    stall.text =
        "ddpd cannot tell which rank is stuck, since the device's driver does not answer on " +
        names_of(unreadable);
  } else if (stall.is_in_ddp) {
    stall.text = fmt::format("no rank is behind in step {}, so look at the network",
                             uint64_t{position_in(lead, lead.model).step});
  } else {
    stall.text = "no rank is idle elsewhere, so their collectives may not match";
  }
  stall.text += fmt::format(". Waiting for {:.0f} s, {}", in_seconds(stall.waited),
                            describe_waiters(waiters, lead));
  return stall;
}

std::optional<Duration> StallDetector::threshold_of(const StallSpec& spec) {
  if (spec.warn_after && spec.fail_after) return std::min(*spec.warn_after, *spec.fail_after);
  return spec.warn_after ? spec.warn_after : spec.fail_after;
}

std::optional<StallEvent> StallDetector::update(std::span<const RankStatus> statuses, Time now) {
  const std::optional<Duration> threshold = threshold_of(spec_);
  if (!threshold || has_failed_) return std::nullopt;
  std::optional<Stall> stall = find_stall(statuses, *threshold);
  if (stall) stall->counts = stall->is_in_step || spec_.include_script;
  if (stall && !stall->counts && stall->waited < spec_.warn_after.value_or(Duration::max()))
    stall.reset();
  // A rank that aborts looks frozen while it releases its device, which can take seconds.
  if (!current_ || std::ranges::none_of(statuses, [this](const RankStatus& one) {
        return one.state != RankStatus::State::kRunning && is_waiter(*current_, one.id);
      }))
    current_ = stall;
  if (!stall) {
    if (announced_.empty()) return std::nullopt;
    announced_.clear();
    return StallEvent{StallEvent::Kind::kOver};
  }
  if (announced_.empty()) began_at_ = now;
  if (stall->counts && stall->waited >= spec_.fail_after.value_or(Duration::max()) &&
      now >= began_at_ + kTimeForStacks) {
    has_failed_ = true;
    return StallEvent{StallEvent::Kind::kFail, *stall};
  }
  // Events get rarer as the stall goes on, so that a changing culprit does not flood the log.
  if (!announced_.empty() &&
      (announced_ == labels_of(*stall) ||
       now < announced_at_ + kMinEventInterval + (announced_at_ - began_at_)))
    return std::nullopt;
  announced_ = labels_of(*stall);
  announced_at_ = now;
  return StallEvent{StallEvent::Kind::kStalled, *stall};
}

const Stall* StallDetector::stall_that_held(const ProcessId& rank) const {
  return current_ && !current_->culprits.empty() && is_waiter(*current_, rank) ? &*current_
                                                                               : nullptr;
}

}  // namespace ddpd
