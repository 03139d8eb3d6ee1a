#pragma once

#include <span>
#include <vector>

#include "daemon/coordinator/rank_status.hpp"

namespace ddpd {

/// A rank that holds up a collective, and one of the ranks that wait in it.
struct Holdup {
  const RankStatus* culprit;
  const RankStatus* waiter;
};

/// Finds the ranks that `waiters` wait for in the end, with frozen ones first.
///
/// A rank in a collective waits for each member of the group that has not started it, and a rank in
/// a send or a receive for its peer. Those may wait for others in turn, in another group. The
/// culprits are the ranks at the ends of such chains: those that wait for nobody.
std::vector<Holdup> find_holdups(std::span<const RankStatus> statuses,
                                 std::span<const RankStatus* const> waiters);

}  // namespace ddpd
