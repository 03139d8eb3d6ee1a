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
  enum class Kind { kProcess, kStall, kNodeLost };

  static RootCause of_lost_node(int node, int first_rank, std::string host, int attempt,
                                std::string why) {
    return {.kind = Kind::kNodeLost,
            .member = {false, first_rank},
            .node = node,
            .host = std::move(host),
            .attempt = attempt,
            .exit_code = 1,
            .detail = std::move(why)};
  }

  Kind kind = Kind::kProcess;
  Member member;
  int node = 0;
  std::string host;
  int attempt = 0;
  int exit_code = 0;
  int signal = 0;
  bool hung = false;
  bool out_of_memory = false;
  std::vector<int> left_early;
  std::vector<std::string> last_lines;
  std::string detail;  // of a stall or a lost node
};

/// A restart or a switch of hooks.
struct Turn {
  uint64_t step;  // in the workers' StepLogs
  std::string what;
};

struct RunRecord {
  std::string name;
  std::string hook;
  int world_size = 0;
  int nodes = 1;
  int attempts = 0;
  std::optional<int> exit_code;  // none while the job runs, and if its daemon died
  int stop_signal = 0;
  double seconds = 0;
  std::optional<RootCause> root_cause;  // of the last attempt that failed
  std::string error;                    // that has ended the job, if no process is at fault
  std::vector<WorkerSnapshot> workers;
  std::map<std::string, std::string> hosts;  // by the `rank` label
  std::vector<Turn> turns;
  std::string last_stall;
  std::vector<int> missing_nodes;   // whose files are on another disk
  std::vector<std::string> damage;  // what could not be read, and is left out
};

/// `folder` is a run's, or one that holds runs, for its latest. Throws UsageError.
RunRecord read_run(const std::filesystem::path& folder);

/// What one node has written. Throws UsageError only for a later format.
RunRecord read_node(const std::filesystem::path& node);

}  // namespace ddpd
