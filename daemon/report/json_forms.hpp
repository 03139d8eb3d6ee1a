#pragma once

#include <nlohmann/json.hpp>

#include "daemon/report/run_record.hpp"

// The stored form of a run's parts. Readers throw Json::exception, and skip what they do not know.
namespace ddpd {

using Json = nlohmann::ordered_json;

/// Never throws: bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& json, int indent = -1);

/// Also refuses nesting that is deeper than any of ours, which could exhaust the stack.
Json parse_shallow(std::string_view text);

Json as_json(const RootCause& cause);
RootCause root_cause_from(const Json& json);

Json labels_as_json(const SeriesKey& key);

Json as_json(const std::vector<WorkerSnapshot>& workers);
std::vector<WorkerSnapshot> workers_from(const Json& json);

}  // namespace ddpd
