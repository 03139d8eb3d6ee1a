#pragma once

#include <span>

#include "metrics/export/job_metrics.hpp"

namespace ddpd {

/// The page at /metrics, in Prometheus's text format.
std::string render_metrics(std::span<const JobSnapshot> jobs);

}  // namespace ddpd
