#pragma once

#include "daemon/resolve/resolved_job.hpp"

namespace ddpd {

/// Returns the state with which a job's `hook: auto` begins. A job that a service resumes continues
/// from its own folder, and one that SLURM has requeued from that of its last run. It blocks. What
/// cannot be read is ignored, since the job can measure it again.
TuningState first_tuning_state(const ResolvedJob& job);

}  // namespace ddpd
