#pragma once

#include <string>
#include <vector>

#include "metrics/export/job_metrics.hpp"

namespace ddpd {

/// What a user should know about the measurements of a job that has ended, a sentence each.
std::vector<std::string> findings(const JobSnapshot& job);

}  // namespace ddpd
