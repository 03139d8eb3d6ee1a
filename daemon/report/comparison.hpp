#pragma once

#include "hooks/catalog/plan.hpp"
#include "metrics/export/job_metrics.hpp"

namespace ddpd {

/// What a short run under one hook has shown of this node's ranks. Times are seconds for a step.
struct Trial {
  static constexpr uint64_t kWarmUp = 4;  // steps, after the first

  explicit Trial(Plan tried) : plan(std::move(tried)) {}

  /// Takes a snapshot of the running job, or its last. Returns how many steps have been timed.
  uint64_t observe(const JobSnapshot& job);

  Plan plan;
  std::string failure;
  std::string script_hook;  // that was in force instead
  bool is_unseen = false;   // a model runs as plain DDP
  uint64_t steps = 0;
  std::array<double, 3> quartiles{};
  double waiting = 0;
  std::optional<double> sent_bytes;
  std::optional<double> error;  // as ddpd_hook_compression_error_ratio

  double median() const { return quartiles[1]; }

 private:
  void observe_bytes(const WorkerSnapshot& worker);

  std::optional<std::array<double, 2>> bytes_when_warm_;  // handed in, and sent
  double error_sum_ = 0;
  int error_count_ = 0;
};

/// The last trial is of `noop`.
std::string text_comparison(const std::vector<Trial>& trials);
std::string json_comparison(const std::vector<Trial>& trials);

}  // namespace ddpd
