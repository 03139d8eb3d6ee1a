#pragma once

#include <filesystem>

#include "config/job_spec.hpp"

// What the command line does. Each returns the exit code, or throws: UsageError for exit code 2.
namespace ddpd::commands {

int run(const JobSpec& job);
int check(const JobSpec& job);
int hooks();
int report(const std::filesystem::path& folder, bool as_json);

}  // namespace ddpd::commands
