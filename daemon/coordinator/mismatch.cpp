#include "daemon/coordinator/mismatch.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "daemon/coordinator/stall_text.hpp"

namespace ddpd {
namespace {

using region::Op;
using region::Source;
using GroupMembers = std::map<uint64_t, RankStatuses>;  // by the group's key

GroupMembers members_in(const RankStatuses& ranks) {
  GroupMembers members;
  for (const RankStatus* one : ranks) {
    for (const auto& [group, position] : one->groups) members[group].push_back(one);
  }
  return members;
}

RankStatuses those_with(const RankStatuses& ranks, const auto& matches) {
  RankStatuses found;
  std::ranges::copy_if(ranks, std::back_inserter(found),
                       [&](const RankStatus* one) { return matches(*one); });
  return found;
}

// A place in a group's sequence at which its ranks have launched different collectives.
struct Conflict {
  uint64_t group = 0;
  uint64_t number = 0;
  RankStatuses members;

  region::Signature signature_of(const RankStatus& rank) const {
    return rank.groups.at(group).signature_of(number);
  }
};

std::optional<Conflict> first_conflict_in(uint64_t group, const RankStatuses& members,
                                          uint64_t earliest) {
  uint64_t last = 0;
  for (const RankStatus* one : members) last = std::max(last, one->groups.at(group).launched);
  for (uint64_t age = std::min(last, 2 * region::kKeptSignatures); age-- > 0;) {
    Conflict conflict{group, last - age, members};
    if (conflict.number < earliest) continue;
    region::Signature seen;
    for (const RankStatus* one : members) {
      const region::Signature own = conflict.signature_of(*one);
      if (seen.op == 0) seen = own;
      if (own.op != 0 && own != seen) return conflict;
    }
  }
  return std::nullopt;
}

// Collectives that have completed did match, as NCCL's barrier does an all-reduce of one value.
std::optional<Conflict> unfinished_conflict(const GroupMembers& groups) {
  for (const auto& [group, members] : groups) {
    std::optional<uint64_t> earliest;
    bool is_awaited = false;
    for (const RankStatus* one : members) {
      is_awaited = is_awaited || one->waits_in == Source::kGradients;
      if (one->collective.group == group && one->collective.sequence != 0)
        earliest = std::min(earliest.value_or(UINT64_MAX), one->collective.sequence);
    }
    if (!earliest && !is_awaited) continue;
    if (auto conflict = first_conflict_in(group, members, earliest.value_or(0))) return conflict;
  }
  return std::nullopt;
}

// Another thread of the peer could still send or receive.
bool lacks_its_peer(const RankStatus& waiter, const RankStatuses& members) {
  const Awaited& awaited = waiter.collective;
  const RankStatuses peers = those_with(members, [&](const RankStatus& one) {
    return &one != &waiter &&
           (awaited.peer < 0 || one.groups.at(awaited.group).rank == awaited.peer);
  });
  return !peers.empty() && std::ranges::none_of(peers, [&](const RankStatus* peer) {
    const ScriptSample& script = peer->script;
    return script.has_other_threads ||
           (awaited.op == Op::kSend ? script.has_open_receives : script.has_open_sends);
  });
}

// Whether the rank waits for something that another rank has not launched.
bool is_blocked(const RankStatus& waiter, const RankStatuses& all, const GroupMembers& groups) {
  const Awaited& awaited = waiter.collective;
  if (awaited.op == Op::kNone || !groups.contains(awaited.group)) {
    return waiter.waits_in == Source::kGradients && waiter.model != 0 &&
           std::ranges::any_of(all, [&](const RankStatus* one) {
             return one->positions.contains(waiter.model) &&
                    one->position_in(waiter.model) < waiter.position_in(waiter.model);
           });
  }
  const RankStatuses& members = groups.at(awaited.group);
  if (region::is_point_to_point(awaited.op)) return lacks_its_peer(waiter, members);
  const auto present =
      static_cast<size_t>(std::ranges::count_if(members, [&](const RankStatus* one) {
        return one->groups.at(awaited.group).launched >= awaited.sequence;
      }));
  // In a collective with a root, two ranks can be busy with their part before a third has come.
  const bool has_root = awaited.op >= Op::kBroadcast && awaited.op <= Op::kScatter &&
                        waiter.waits_in != Source::kBuffers;
  return present < members.size() && (!has_root || present == 1);
}

std::string describe_collective(const RankStatus& rank) {
  const Awaited& awaited = rank.collective;
  if (awaited.op == Op::kNone || rank.waits_in == Source::kGradients) return describe_wait(rank);
  const std::string group = printable(awaited.group_label);
  if (!region::is_point_to_point(awaited.op))
    return fmt::format(
        "{} (collective {} of group {})",
        rank.waits_in == Source::kBuffers ? describe_wait(rank) : region::name_of(awaited.op),
        awaited.sequence, group);
  return fmt::format("{} (with {} of group {})", region::name_of(awaited.op),
                     awaited.peer < 0 ? "any rank" : fmt::format("rank {}", awaited.peer), group);
}

std::string describe_signature(region::Signature signature) {
  const char* op = region::name_of(static_cast<Op>(signature.op));
  return signature.bytes == 0 ? op : fmt::format("{} of {} bytes", op, uint64_t{signature.bytes});
}

struct Departure {
  RankStatuses ranks;  // that have left the common path
  std::string evidence;
};

// Returns the ranks that differ from what most do. One that waits in a small group of its own may
// only be the victim of another member, so most of that group must be in the majority too.
RankStatuses minority_of(const RankStatuses& ranks, const GroupMembers& groups,
                         const std::function<std::string(const RankStatus&)>& side_of) {
  std::map<std::string, size_t> sizes;
  for (const RankStatus* one : ranks) ++sizes[side_of(*one)];
  const std::string usual =
      std::ranges::max_element(sizes, {}, [](const auto& side) { return side.second; })->first;
  const auto is_usual = [&](const RankStatus& one) { return side_of(one) == usual; };
  const auto is_majority_of = [&](const RankStatuses& some) {
    return 2 * those_with(some, is_usual).size() > some.size();
  };
  if (!is_majority_of(ranks)) return {};
  const RankStatuses rest = those_with(ranks, std::not_fn(is_usual));
  const bool are_outvoted = std::ranges::all_of(rest, [&](const RankStatus* one) {
    const auto group = groups.find(one->collective.group);
    return group == groups.end() || group->second == ranks || is_majority_of(group->second);
  });
  return are_outvoted ? rest : RankStatuses();
}

// `ranks` are the members of the conflict's group, if there is one. Waits are unknown in a job that
// has ended.
Departure find_departure(const RankStatuses& ranks, const GroupMembers& groups,
                         const std::optional<Conflict>& conflict, bool knows_waits) {
  const auto is_some = [&ranks](const RankStatuses& found) {
    return !found.empty() && found.size() < ranks.size();
  };
  const RankStatuses raised = those_with(ranks, [](const RankStatus& one) {
    return !one.script.exception.empty() && one.script.peer_error == PeerError::kNone;
  });
  if (is_some(raised)) return {raised, "it has raised an exception"};

  const RankStatuses evaluating = those_with(ranks, [&](const RankStatus& one) {
    return one.script.state == region::ScriptState::kEvaluatingThroughDdp &&
           (conflict ? static_cast<Op>(conflict->signature_of(one).op) == Op::kBroadcast
                     : one.waits_in == Source::kBuffers);
  });
  const RankStatuses minority =
      minority_of(ranks, conflict ? GroupMembers() : groups, [&](const RankStatus& one) {
        if (conflict) return describe_signature(conflict->signature_of(one));
        return fmt::format("{} {} {}", describe_wait(one), one.model, one.collective.group);
      });
  if (is_some(evaluating) && (minority.empty() || minority == evaluating))
    return {evaluating,
            "it evaluates through the DDP wrapper while other ranks do not, and the wrapper "
            "broadcasts its buffers. Call model.module instead"};
  if (!minority.empty()) return {minority, "most ranks are in another collective"};
  if (!knows_waits) return {};

  const auto reducing = std::ranges::find_if(ranks, [](const RankStatus* one) {
    return one->waits_in == Source::kGradients && one->model != 0;
  });
  if (reducing != ranks.end()) {
    const uint64_t model = (*reducing)->model;
    const region::StepPosition goal = (*reducing)->position_in(model);
    const RankStatuses behind = those_with(ranks, [&](const RankStatus& one) {
      return one.positions.contains(model) && one.position_in(model) < goal &&
             (one.waits_in == Source::kBuffers || one.waits_in == Source::kScript);
    });
    if (is_some(behind))
      return {behind, fmt::format("it has not reduced the gradients of step {}. It may have "
                                  "skipped backward, run out of batches, or called a collective "
                                  "that the others do not",
                                  uint64_t{goal.step})};
  }
  const RankStatuses outside =
      those_with(ranks, [](const RankStatus& one) { return one.waits_in == Source::kScript; });
  if (is_some(outside) && evaluating.empty())
    return {outside, "it is in a collective of the script's own, while the others are in a step"};
  return {};
}

Stall mismatch_among(const RankStatuses& all, const GroupMembers& groups,
                     const std::optional<Conflict>& conflict, bool knows_waits) {
  const RankStatuses& ranks = conflict ? conflict->members : all;
  const auto [culprits, evidence] = find_departure(ranks, groups, conflict, knows_waits);
  Stall stall{.kind = RootCause::Kind::kMismatch, .is_in_step = true, .counts = true};
  stall.set_culprits(culprits, *ranks.front());
  stall.text = "the ranks' collectives cannot match";
  if (culprits.empty()) {
    stall.text += ", and ddpd cannot tell which rank has left the common path";
  } else {
    stall.text += fmt::format(
        ", since {}{} has left the common path: {}", name_with_host(*culprits.front()),
        culprits.size() > 1 ? " (like " + names_of(std::span(culprits).subspan(1)) + ")" : "",
        evidence);
  }
  // The list of the ranks' waits says the same, if they wait in different kinds of collective.
  const auto op_of = [](const RankStatus* one) { return one->collective.op; };
  const bool is_plain =
      knows_waits && conflict &&
      std::ranges::all_of(
          ranks,
          [&](const RankStatus* one) { return one->collective.sequence == conflict->number; }) &&
      std::ranges::adjacent_find(ranks, std::not_equal_to(), op_of) != ranks.end();
  if (conflict && !is_plain)
    stall.text += fmt::format(". Collective {} of their group is {}", conflict->number,
                              describe_groups(ranks, " on ", [&](const RankStatus& one) {
                                return describe_signature(conflict->signature_of(one));
                              }));
  return stall;
}

RankStatuses workers_among(std::span<const RankStatus> statuses) {
  RankStatuses workers;
  for (const RankStatus& one : statuses) {
    if (!one.id.is_server) workers.push_back(&one);
  }
  return workers;
}

}  // namespace

std::optional<Stall> find_mismatch(std::span<const RankStatus> statuses, Duration threshold) {
  const RankStatuses all = workers_among(statuses);
  if (all.size() < 2 || std::ranges::any_of(all, [threshold](const RankStatus* one) {
        return !one->is_waiting() || one->is_presumed || one->waited < threshold ||
               one->script.has_uncounted_collectives;
      }))
    return std::nullopt;

  const GroupMembers groups = members_in(all);
  const std::optional<Conflict> conflict = unfinished_conflict(groups);
  const auto cannot_go_on = [&](const RankStatus* one) {
    return !one->script.may_communicate_in_background && is_blocked(*one, all, groups);
  };
  if (!conflict && !std::ranges::all_of(all, cannot_go_on)) return std::nullopt;

  Stall stall = mismatch_among(all, groups, conflict, /*knows_waits=*/true);
  for (const RankStatus* one : all) {
    stall.waited = std::max(stall.waited, one->waited);
    stall.is_in_ddp = stall.is_in_ddp || one->model != 0;
    if (std::ranges::count(stall.culprits, one->id) == 0) stall.waiters.push_back(one->id);
  }
  stall.text +=
      ". Waiting " +
      describe_groups(all, " on ",
                      [](const RankStatus& one) { return "in " + describe_collective(one); }) +
      describe_scripts(all);
  return stall;
}

std::optional<Stall> find_mismatch_behind_crash(std::span<const RankStatus> statuses,
                                                const ProcessId& crashed) {
  const RankStatuses all = those_with(workers_among(statuses), [](const RankStatus& one) {
    return !one.script.has_uncounted_collectives;
  });
  const GroupMembers groups = members_in(all);
  for (const auto& [group, members] : groups) {
    const std::optional<Conflict> conflict = first_conflict_in(group, members, 0);
    if (conflict && std::ranges::any_of(members, [&](const RankStatus* one) {
          return one->id == crashed && conflict->signature_of(*one).op != 0;
        }))
      return mismatch_among(all, groups, conflict, /*knows_waits=*/false);
  }
  return std::nullopt;
}

}  // namespace ddpd
