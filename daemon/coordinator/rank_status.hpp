#pragma once

#include "common/duration.hpp"
#include "daemon/runs/process_id.hpp"
#include "metrics/export/region_reader.hpp"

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
};

/// Turns periodic samples of one process into its RankStatus. A long gap between two samples counts
/// as one second, so a job that was suspended as a whole has not waited.
class RankProgressTracker {
 public:
  explicit RankProgressTracker(const ProcessId& id) : status_{id} {}

  /// `sample` is none once the process has ended.
  void update(const std::optional<ProgressSample>& sample, Duration since_last_sample);

  const RankStatus& status() const { return status_; }
  /// The time since its last step.
  Duration idle() const { return idle_; }

 private:
  RankStatus status_;
  ProgressSample last_;
  Duration idle_{};
  Duration silent_{};
};

}  // namespace ddpd
