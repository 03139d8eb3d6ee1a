#pragma once

#include "daemon/resolve/resolved_job.hpp"
#include "protocol/keeper.hpp"

namespace ddpd {

/// How to start a worker or a parameter server. A worker is the job's command, with torchrun's
/// environment and ddpd's variables. `shared_memory` has the variables that name its shared memory.
keeper::Launch launch_of(const ResolvedJob& resolved, const InstallPaths& paths,
                         const AttemptPlan& plan, ProcessId id, const Environment& shared_memory,
                         bool is_standby);

/// How to start the store proxy, but for its own arguments.
keeper::Launch store_proxy_launch(const ResolvedJob& resolved, const std::string& private_queue);

}  // namespace ddpd
