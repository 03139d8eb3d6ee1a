#pragma once

#include "daemon/json/json.hpp"
#include "daemon/runs/run_record.hpp"

// Converts the parts of a run to and from their stored JSON. Readers throw Json::exception for
// malformed input, and skip metrics and fields that they do not know.
namespace ddpd {

const char* name_of(RootCause::Kind kind);
Json as_json(const RootCause& cause);
RootCause root_cause_from(const Json& json);

Json as_json(const Straggler& straggler);
Json as_json(const Episode& episode);
Episode episode_from(const Json& json);

Json as_json(const Finding& finding);
Finding finding_from(const Json& json);

Json as_json(const Resume& resume);
Resume resume_from(const Json& json);
Json as_json(const SavedCheckpoint& checkpoint);
SavedCheckpoint saved_checkpoint_from(const Json& json);
Json as_json(const Resize& resize);
Resize resize_from(const Json& json);

template <typename Item>
Json list_as_json(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(as_json(item));
  return list;
}

/// Returns the fields that identify a series: `metric` and `labels`.
Json as_json(const SeriesKey& key);

Json as_json(const std::vector<WorkerSnapshot>& workers);
/// Reads one item of the list that as_json(workers) writes.
WorkerSnapshot worker_from(const Json& json);

}  // namespace ddpd
