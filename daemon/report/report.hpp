#pragma once

#include "daemon/report/diagnosis.hpp"

namespace ddpd {

/// Who failed first and how, with its last lines.
std::string describe(const RootCause& cause);

/// One sentence on how the job ended.
std::string describe_end(const RunRecord& run);

/// All that the report says above its table, a paragraph each.
std::vector<std::string> summary_of(const RunRecord& run, const Diagnosis& diagnosis);

std::string text_report(const RunRecord& run);
std::string json_report(const RunRecord& run);
std::string html_report(const RunRecord& run);

}  // namespace ddpd
