#pragma once

#include "common/signals.hpp"
#include "daemon/report/run_record.hpp"

namespace ddpd {

/// Who failed first and how, with its last lines.
std::string describe(const RootCause& cause);

/// One sentence on how the job ended.
std::string describe_end(const RunRecord& run);

/// Statistics of every histogram, per rank and overall. Empty if nothing was recorded.
std::string latency_table(const RunRecord& run);

std::string text_report(const RunRecord& run);
std::string json_report(const RunRecord& run);

}  // namespace ddpd
