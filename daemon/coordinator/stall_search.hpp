#pragma once

#include <span>

#include "daemon/coordinator/stall.hpp"

namespace ddpd {

/// Finds ranks that have waited for `threshold`, and those that they wait for. `statuses` need only
/// have the processes that have made no step for half of that time.
std::optional<Stall> find_stall(std::span<const RankStatus> statuses, Duration threshold);

// These two need the statuses of all ranks.

/// Finds ranks that still run `threshold` after their scripts have ended, once all scripts have.
std::optional<Stall> find_hang_at_exit(std::span<const RankStatus> statuses, Duration threshold);

/// Finds that no rank has ended a step for `threshold`.
std::optional<Stall> find_lack_of_progress(std::span<const RankStatus> statuses,
                                           Duration threshold);

}  // namespace ddpd
