#pragma once

#include <vector>

#include "daemon/runs/tuning_state.hpp"

namespace ddpd {

/// Consecutive steps under one hook. Its figures are medians, so that a checkpoint or an evaluation
/// among the steps does not move them.
class StepWindow {
 public:
  void add(const StepTimes& times) {
    steps_.push_back(times);
    seconds_ += times.step;
  }

  size_t size() const { return steps_.size(); }
  double seconds() const { return seconds_; }

  /// Whether it has enough steps, and spans `min_seconds`, since a few very short steps can all
  /// fall into one disturbance.
  bool spans(size_t min_steps, double min_seconds) const;

  // These need at least one step.
  StepTimes medians() const;
  double shortest(double StepTimes::* part) const;
  /// The standard error of the median step time.
  double noise() const;

 private:
  std::vector<double> sorted(double StepTimes::* part) const;

  std::vector<StepTimes> steps_;
  double seconds_ = 0;
};

}  // namespace ddpd
