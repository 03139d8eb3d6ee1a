#pragma once

#include "common/duration.hpp"
#include "daemon/runs/process_id.hpp"
#include "metrics/export/progress_sample.hpp"

namespace ddpd {

/// How far a process has come and what it waits for, in terms that mean the same on every node.
struct RankStatus {
  enum class State { kRunning, kFrozen, kGone };

  ProcessId id;
  std::string host;
  State state = State::kRunning;
  region::Source waits_in = region::Source::kNone;
  uint64_t model = 0;        // the DDP model that it waits for, if any
  bool is_presumed = false;  // its device cannot be read, so the wait and positions are its host's
  Duration waited{};
  std::map<uint64_t, region::StepPosition> positions;  // by model
  Awaited collective;
  std::map<uint64_t, GroupPosition> groups;  // by key
  ScriptSample script;
  Duration idle{};     // since its last step
  Duration exiting{};  // since its script ended

  bool is_waiting() const { return state == State::kRunning && waits_in != region::Source::kNone; }
  bool is_initializing() const { return script.state == region::ScriptState::kInitializingGroup; }

  region::StepPosition position_in(uint64_t model_key) const {
    return positions.contains(model_key) ? positions.at(model_key) : region::StepPosition{};
  }
};

using RankStatuses = std::vector<const RankStatus*>;

/// Turns periodic samples of one process into its RankStatus. A long gap between two samples counts
/// as one second, so a job that was suspended as a whole has not waited.
class RankProgressTracker {
 public:
  explicit RankProgressTracker(const ProcessId& id) : status_{id} {}

  /// `sample` is none once the process has ended.
  void update(const std::optional<ProgressSample>& sample, Duration since_last_sample);

  const RankStatus& status() const { return status_; }
  /// For an error that only its log shows.
  void set_peer_error(PeerError error) { status_.script.peer_error = error; }

 private:
  RankStatus status_;
  ProgressSample last_;
  Duration silent_{};
};

}  // namespace ddpd
