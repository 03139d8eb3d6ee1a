#pragma once

#include "config/document.hpp"
#include "config/job_spec.hpp"

namespace ddpd::config {

inline constexpr int kJobFormat = 1;

/// Both throw UsageError, also if the job's program or working folder is not there.
JobSpec read_job(const NodePtr& document, const std::string& default_name);
JobSpec load_job(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

}  // namespace ddpd::config
