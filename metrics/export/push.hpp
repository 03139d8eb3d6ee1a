#pragma once

#include <filesystem>

#include "metrics/export/scrape.hpp"

namespace ddpd {

/// Replaces the group {job="ddpd", job_name, node} of the Pushgateway at `url`. It blocks for up to
/// 10 s, and throws std::runtime_error.
///
/// The work is in a `module` that only such a job loads, since libcurl would add much to every
/// daemon's memory and start.
void push_to_gateway(const std::filesystem::path& module, const std::string& url,
                     const JobSnapshot& job, int node);

}  // namespace ddpd

/// The module's one function. Returns the HTTP status, or minus libcurl's code, with its text.
extern "C" [[gnu::visibility("default")]] int ddpd_push(
    const std::string& url, const std::map<std::string, std::string>& group,
    const std::vector<prometheus::MetricFamily>& families, std::string& problem);
