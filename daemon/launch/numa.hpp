#pragma once

#include "config/job_spec.hpp"

namespace ddpd {

/// For each of the node's workers, the CPUs near its GPU that `numa_binding` gives it, of those
/// that are `allowed`. Worker N has the Nth visible GPU, in the order of the PCI bus. `root` is
/// where /proc and /sys are. It blocks, and throws UsageError.
std::vector<std::vector<int>> cpus_near_gpus(const JobSpec& job,
                                             const std::optional<std::string>& visible_devices,
                                             const std::set<int>& allowed,
                                             const std::filesystem::path& root = "/");

/// The CPUs that this process may run on.
std::set<int> allowed_cpus();

}  // namespace ddpd
