#pragma once

#include "config/job_spec.hpp"

namespace ddpd::config {

/// A job file that reads back as `job` from any folder. It holds the values of `env`.
std::string to_yaml(const JobSpec& job);

/// On one line, for parse_hook().
std::string to_yaml(const Plan& plan);

}  // namespace ddpd::config
