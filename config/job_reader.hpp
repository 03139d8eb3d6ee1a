#pragma once

#include "config/field.hpp"
#include "config/job_spec.hpp"

// Every function here throws UsageError.
namespace ddpd::config {

inline constexpr int kJobFormat = 1;

/// What a job's file leaves to whoever runs it.
struct JobDefaults {
  std::string name = "job";
  std::filesystem::path runs_dir;  // empty for beside the file
  Environment inherited = current_environment();
};

/// It is an error if the job's program or working folder is not there.
JobSpec read_job(const NodePtr& document, const JobDefaults& defaults);

/// A file with its --set applied.
NodePtr load_with_overrides(const std::filesystem::path& file,
                            const std::vector<std::string>& overrides);

void require_known_version(const Field& root);

}  // namespace ddpd::config
