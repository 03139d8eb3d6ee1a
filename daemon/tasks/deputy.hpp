#pragma once

#include "daemon/cluster/site.hpp"

namespace ddpd::tasks {

/// All that `ddpd run` does in a task other than its node's first: see packet.hpp. Returns the
/// job's exit code.
int serve_first_task(const JobSpec& job, const Site& site);

}  // namespace ddpd::tasks
