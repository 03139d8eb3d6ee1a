#pragma once

#include <span>

#include "daemon/coordinator/stall.hpp"

// A mismatch is a proof that the ranks' collectives can never complete. It ends an attempt at once,
// so any doubt leaves it to the ordinary rules for stalls.
namespace ddpd {

/// Takes all of a job's ranks. There is a mismatch if each has waited for `threshold`, and either
/// two have different collectives at the same place in a group's sequence, or each waits for
/// something that another has not launched.
std::optional<Stall> find_mismatch(std::span<const RankStatus> statuses, Duration threshold);

/// Takes the last statuses of ranks that have ended. Finds out whether `crashed` had a different
/// collective than another rank, for which Gloo aborts a process.
std::optional<Stall> find_mismatch_behind_crash(std::span<const RankStatus> statuses,
                                                const ProcessId& crashed);

}  // namespace ddpd
