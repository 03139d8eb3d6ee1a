#include "daemon/coordinator/stall_search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/text.hpp"
#include "daemon/coordinator/stall_text.hpp"
#include "daemon/coordinator/wait_graph.hpp"

namespace ddpd {
namespace {

using region::Source;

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
    const auto order = other->position_in(lead->model) <=> lead->position_in(lead->model);
    if (lead->is_presumed ? std::is_lt(order) : std::is_gt(order)) lead = other;
  }
  return *lead;
}

bool has_reached_init(const RankStatus& rank) {
  return rank.script.is_rank || rank.is_initializing();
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
    const bool is_behind = one.position_in(lead.model) < lead.position_in(lead.model);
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
  if (!std::ranges::all_of(absent, [](const RankStatus* one) { return has_reached_init(*one); }))
    std::erase_if(absent, [](const RankStatus* one) { return has_reached_init(*one); });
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
  const bool waits_too = !behind.empty() && behind.front()->is_waiting();
  return waits_too ? find_holdups(statuses, behind) : std::vector<Holdup>();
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
  return fmt::format("{} has not {}{}{}", name_with_host(culprit), missed, step,
                     describe_state(culprit));
}

std::string describe_culprit(const RankStatus& culprit, const RankStatus& lead) {
  std::string text = name_with_host(culprit);
  const region::StepPosition goal = lead.position_in(lead.model);
  const region::StepPosition own = culprit.position_in(lead.model);
  if (culprit.id.is_server) return text + " is stopped or frozen";
  if (!has_reached_init(culprit)) {
    text += " has not reached init_process_group";
  } else if (lead.model == 0) {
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

}  // namespace

std::optional<Stall> find_stall(std::span<const RankStatus> statuses, Duration threshold) {
  RankStatuses waiters;
  Stall stall;
  for (const RankStatus& one : statuses) {
    if (one.is_waiting() && one.waited >= threshold / 2) waiters.push_back(&one);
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
  stall.set_culprits(culprits, lead);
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
                             uint64_t{lead.position_in(lead.model).step});
  } else {
    stall.text =
        "ddpd finds no rank that is missing, so look at the network and the order of collectives";
  }
  stall.text += fmt::format(". Waiting for {:.0f} s, {}", in_seconds(stall.waited),
                            describe_groups(waiters, ": ", [](const RankStatus& one) {
                              return "in " + describe_wait(one);
                            }));
  std::ranges::copy(waiters, std::back_inserter(culprits));
  stall.text += describe_scripts(culprits);
  return stall;
}

std::optional<Stall> find_hang_at_exit(std::span<const RankStatus> statuses, Duration threshold) {
  RankStatuses exiting;
  Stall stall;
  for (const RankStatus& one : statuses) {
    if (one.id.is_server || one.state == RankStatus::State::kGone) continue;
    if (one.state != RankStatus::State::kRunning || one.exiting < threshold) return std::nullopt;
    exiting.push_back(&one);
    stall.waited = std::max(stall.waited, one.exiting);
  }
  if (exiting.empty()) return std::nullopt;
  stall.set_culprits(exiting, *exiting.front());
  stall.text = fmt::format(
      "{} has not exited, {:.0f} s after its script has ended. A thread or an exit handler holds "
      "it{}{}",
      name_with_host(*exiting.front()), in_seconds(exiting.front()->exiting),
      exiting.size() > 1 ? ", and also " + names_of(std::span(exiting).subspan(1)) : "",
      describe_scripts(exiting));
  return stall;
}

std::optional<Stall> find_lack_of_progress(std::span<const RankStatus> statuses,
                                           Duration threshold) {
  RankStatuses alive;
  RankStatuses culprits;
  bool has_any_exited = false;
  Stall stall{.kind = RootCause::Kind::kNoProgress, .waited = Duration::max()};
  for (const RankStatus& one : statuses) {
    if (one.id.is_server) continue;
    stall.waited = std::min(stall.waited, one.idle);
    has_any_exited = has_any_exited || one.state == RankStatus::State::kGone;
    if (one.state != RankStatus::State::kGone) alive.push_back(&one);
    if (one.state == RankStatus::State::kFrozen && one.exiting == Duration())
      culprits.push_back(&one);
  }
  if (alive.empty() || stall.waited < threshold) return std::nullopt;

  stall.text = fmt::format("no step has ended for {:.0f} s", in_seconds(stall.waited));
  if (!culprits.empty()) {
    stall.text += ". Stopped or frozen: " + names_of(culprits);
  } else if (has_any_exited || alive.size() == 1) {
    culprits = alive;
    stall.text += ". Still running: " + names_of(culprits);
  } else {
    stall.text += ", and ddpd sees no rank that holds up the others";
  }
  stall.set_culprits(culprits, *alive.front());
  stall.text += describe_scripts(alive);
  return stall;
}

}  // namespace ddpd
