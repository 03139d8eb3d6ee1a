#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/address.hpp"
#include "common/duration.hpp"
#include "common/environment.hpp"
#include "protocol/hook_spec.hpp"

namespace ddpd {

inline constexpr int kMaxWorkers = 4096;  // on one node

struct RestartSpec {
  int max = 0;
  Duration backoff = std::chrono::seconds(1);
  bool standby = false;
};

struct MetricsSpec {
  Address listen{"127.0.0.1", 9477};
  bool per_bucket = false;
  bool device_timing = true;
  std::filesystem::path discovery_dir;
  Duration linger{};
  std::string push;
};

struct RendezvousSpec {
  std::string host;  // of `endpoint`, either half of which may be left out
  std::optional<int> port;
  std::optional<int> node_rank;
  std::string id;
  std::string local_address;
  Duration timeout = std::chrono::minutes(10);
  Duration lost_after = std::chrono::seconds(30);
  Duration last_call = std::chrono::seconds(30);
  std::filesystem::path secret_file;  // empty for the default one, which the nodes need not share
  bool standalone = false;
};

/// Where and how often a script that calls ddpd.keep() saves checkpoints.
struct KeepSpec {
  std::filesystem::path dir;                                 // empty for none
  std::optional<Duration> every = std::chrono::minutes(10);  // none for never
};

/// An unset duration means never.
struct StallSpec {
  std::optional<Duration> warn_after = std::chrono::seconds(60);
  std::optional<Duration> fail_after;
  bool include_script = false;
  bool fail_on_mismatch = true;

  struct NoProgress {
    std::optional<Duration> warn_after = std::chrono::minutes(30);
    std::optional<Duration> fail_after;
  } no_progress;
};

/// What each of the guard's checks does: "warn", "fail" or "off".
struct GuardSpec {
  std::string non_finite = "warn";
  std::string replicas = "warn";
};

/// Output streams for each local rank, encoded as in torchrun's --redirects and --tee: 1 is stdout,
/// 2 is stderr, and 3 is both.
struct StreamChoice {
  int for_all = 0;
  std::map<int, int> by_local_rank;

  int of(int local_rank) const {
    return by_local_rank.contains(local_rank) ? by_local_rank.at(local_rank) : for_all;
  }
};

struct ConsoleSpec {
  std::set<int> local_ranks;  // empty for all
  StreamChoice redirects;
  StreamChoice tee;
  std::string prefix = "[rank ${rank}] ";
  std::string terminal = "auto";

  /// The streams that the console shows for this rank, encoded as in StreamChoice.
  int streams_shown(int local_rank) const {
    if (!local_ranks.empty() && !local_ranks.contains(local_rank)) return 0;
    return (3 & ~redirects.of(local_rank)) | tee.of(local_rank);
  }
};

/// When a log file is rotated. The default value never rotates.
struct LogRotation {
  uint64_t max_bytes = UINT64_MAX;
  int max_files = 1;  // including the one that is being written
};

inline constexpr LogRotation kDefaultLogRotation{100 << 20, 5};

/// The `logs` keys that a file sets.
struct LogsSpec {
  std::optional<uint64_t> max_bytes;
  std::optional<int> max_files;

  LogRotation rotation(LogRotation defaults = kDefaultLogRotation) const {
    return {max_bytes.value_or(defaults.max_bytes), max_files.value_or(defaults.max_files)};
  }
};

/// "4", or for an elastic job "2:4".
inline std::string describe_node_range(std::optional<int> min_nodes, int nodes) {
  return (min_nodes ? std::to_string(*min_nodes) + ":" : "") + std::to_string(nodes);
}

/// A job, validated and with every default filled in. docs/configuration.md explains the keys.
struct JobSpec {
  std::string name;
  std::vector<std::string> command;
  std::filesystem::path program;  // where command[0] was found
  std::filesystem::path workdir;
  Environment env;
  int workers_per_node = 1;
  bool counts_workers = false;   // the file gives a number, which SLURM's tasks must then match
  std::optional<int> nodes;      // the most, in an elastic job
  std::optional<int> min_nodes;  // only in an elastic job, and then less than `nodes`
  RendezvousSpec rendezvous;
  std::string role = "default";
  std::string numa_binding = "none";
  bool virtual_local_rank = false;
  std::string backend = "auto";
  HookSpec hook_spec;
  RestartSpec restart;
  KeepSpec keep;
  Duration stop_grace = std::chrono::seconds(30);
  std::set<int> stop_signals;
  StallSpec stall;
  GuardSpec guard;
  ConsoleSpec console;
  LogsSpec logs;
  MetricsSpec metrics;
  std::filesystem::path runs_dir;
};

}  // namespace ddpd
