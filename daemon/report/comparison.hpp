#pragma once

#include "metrics/export/job_metrics.hpp"
#include "protocol/hook_spec.hpp"

namespace ddpd {

/// The measurements of this node's ranks in one short run of `ddpd compare`, under one hook. Times
/// are seconds per step.
struct Trial {
  static constexpr uint64_t kWarmUp = 4;  // steps that are not timed, besides the first

  explicit Trial(HookSpec tried) : hook_spec(std::move(tried)) {}

  /// Updates the results from a snapshot of the running or finished job. Returns the number of
  /// steps timed so far.
  uint64_t observe(const JobSnapshot& job);

  HookSpec hook_spec;
  std::string failure;
  std::string script_hook;       // the script's own hook, if that ran instead of `hook_spec`
  bool is_unattached = false;    // ddpd could not attach to a model, which ran as plain DDP
  bool has_called_hook = false;  // and not another, or none, as where it does not apply
  bool times_launches = false;   // and not the work on the device
  uint64_t steps = 0;
  std::array<double, 3> quartiles{};
  double waiting = 0;
  std::optional<double> sent_bytes;
  std::optional<double> error;  // the mean of ddpd_hook_compression_error_ratio

  double median() const { return quartiles[1]; }

 private:
  void observe_bytes(const WorkerSnapshot& worker);

  // The counters of gradient bytes and sent bytes at the first observation after warm-up.
  std::optional<std::array<double, 2>> bytes_when_warm_;
  double error_sum_ = 0;
  int error_count_ = 0;
};

/// These render the results of `ddpd compare`. The last trial must be the `noop` baseline.
std::string text_comparison(const std::vector<Trial>& trials);
std::string json_comparison(const std::vector<Trial>& trials);

}  // namespace ddpd
