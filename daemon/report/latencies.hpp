#pragma once

#include "daemon/report/run_record.hpp"

namespace ddpd {

/// One histogram series of a run, into which it points.
struct Span {
  std::vector<std::pair<std::string, const Distribution*>> ranks;
  Distribution overall;
};

std::map<SeriesKey, Span> spans_of(const RunRecord& run);

/// "hook model=Net hook=allreduce op=gloo_dense_allreduce"
std::string title_of(const SeriesKey& key);

/// Statistics of every histogram, per rank and overall. Empty if nothing was recorded.
std::string latency_table(const RunRecord& run);

}  // namespace ddpd
