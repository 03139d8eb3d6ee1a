#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "daemon/launch/member.hpp"
#include "metrics/export/job_metrics.hpp"

// What a run's folder says about the run. docs/run-folder.md describes the files.
namespace ddpd {

inline constexpr int kRunFormat = 1;
inline constexpr const char* kEventsFile = "events.jsonl";
inline constexpr const char* kMeasurementsFile = "measurements.json";

struct RootCause {
  Member member;
  std::string host;
  int attempt = 0;
  int exit_code = 0;
  int signal = 0;
  bool hung = false;
  bool out_of_memory = false;
  std::vector<int> left_early;
  std::vector<std::string> last_lines;
};

struct RunRecord {
  std::string name;
  std::string hook;
  int world_size = 0;
  int attempts = 0;
  std::optional<int> exit_code;  // none while the job runs, and if its daemon died
  int stop_signal = 0;
  double seconds = 0;
  std::optional<RootCause> root_cause;  // of the last attempt that failed
  std::vector<WorkerSnapshot> workers;
};

/// `folder` is a run's, or one that holds runs, for its latest. Throws UsageError.
RunRecord read_run(const std::filesystem::path& folder);

}  // namespace ddpd
