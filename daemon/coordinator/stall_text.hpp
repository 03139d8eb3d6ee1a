#pragma once

#include <functional>
#include <span>

#include "daemon/coordinator/rank_status.hpp"

// The phrases that the descriptions of all kinds of hang share.
namespace ddpd {

/// "rank 1, rank 3", shortened if they are many.
std::string names_of(std::span<const RankStatus* const> ranks);

/// "rank 1 on gpu07"
std::string name_with_host(const RankStatus& rank);

/// What a waiting rank waits in, such as "the reduction of gradients".
std::string describe_wait(const RankStatus& waiter);

/// Why a rank does not go on, such as ": it has exited"; empty if nothing is known.
std::string describe_state(const RankStatus& rank);

/// Groups the ranks by their description: "A on rank 0, rank 1; B on rank 2", if `separator` is "
/// on ". It leaves out those whose description is empty, and the groups after the first few.
std::string describe_groups(const RankStatuses& ranks, const char* separator,
                            const std::function<std::string(const RankStatus&)>& describe);

/// Further sentences with each script's line and exception, the first beginning with ". ". Empty
/// if none is known.
std::string describe_scripts(const RankStatuses& ranks);

}  // namespace ddpd
