#include "daemon/coordinator/wait_graph.hpp"

#include <algorithm>
#include <set>

namespace ddpd {
namespace {

bool waits_for(const RankStatus& waiter, const RankStatus& member) {
  const Awaited& awaited = waiter.collective;
  const GroupPosition& position = member.groups.at(awaited.group);
  if (region::is_point_to_point(awaited.op))
    return &member != &waiter && (awaited.peer < 0 || awaited.peer == position.rank);
  // A frozen rank does not finish its part of a collective that it has started.
  return position.sequence < awaited.sequence || member.state == RankStatus::State::kFrozen;
}

}  // namespace

std::vector<Holdup> find_holdups(std::span<const RankStatus> statuses,
                                 std::span<const RankStatus* const> waiters) {
  std::map<uint64_t, RankStatuses> members;
  for (const RankStatus& one : statuses) {
    for (const auto& [group, position] : one.groups) members[group].push_back(&one);
  }
  std::vector<Holdup> holdups;
  RankStatuses queue(waiters.begin(), waiters.end());
  std::set<const RankStatus*> seen(waiters.begin(), waiters.end());
  std::set<std::tuple<uint64_t, uint64_t, int>> followed;  // all ranks in one wait for the same
  for (size_t next = 0; next < queue.size(); ++next) {
    const RankStatus* waiter = queue[next];
    const Awaited& awaited = waiter->collective;
    if (awaited.op == region::Op::kNone ||
        !followed.emplace(awaited.group, awaited.sequence, awaited.peer).second)
      continue;
    for (const RankStatus* member : members[awaited.group]) {
      if (!waits_for(*waiter, *member) || !seen.insert(member).second) continue;
      if (member->is_waiting()) {
        queue.push_back(member);
      } else {
        holdups.push_back({member, waiter});
      }
    }
  }
  std::ranges::sort(holdups, {}, [](const Holdup& holdup) {
    return std::pair(holdup.culprit->state != RankStatus::State::kFrozen, holdup.culprit->id.index);
  });
  return holdups;
}

}  // namespace ddpd
