#pragma once

#include "daemon/json/json.hpp"
#include "daemon/report/run_record.hpp"

// The stored form of a run's parts. Readers throw Json::exception, and skip what they do not know.
namespace ddpd {

Json as_json(const RootCause& cause);
RootCause root_cause_from(const Json& json);

Json labels_as_json(const SeriesKey& key);

Json as_json(const std::vector<WorkerSnapshot>& workers);
/// Of one item of that list.
WorkerSnapshot worker_from(const Json& json);

}  // namespace ddpd
