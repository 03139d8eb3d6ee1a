#pragma once

#include <optional>
#include <span>

#include "daemon/analysis/statistics.hpp"
#include "daemon/runs/verdicts.hpp"
#include "metrics/export/step_log.hpp"

// Compares one rank with a typical rank, over the same blocks of steps. Pairing the blocks cancels
// whatever slowed all ranks at once. Time in checkpoints is left out.
namespace ddpd {

using Blocks = std::span<const Steps>;

/// Returns the winsorized mean of measure(block), over the blocks that have steps.
template <typename Measure>
double winsorized_mean(Blocks blocks, const Measure& measure) {
  std::vector<double> values;
  for (const Steps& block : blocks) {
    if (block.count > 0) values.push_back(measure(block));
  }
  return winsorized(std::move(values)).mean;
}

/// Returns the seconds for which a rank is busy in a usual step.
double usual_busy_time(Blocks blocks);

/// Returns a rank's extra busy seconds per step in one block; 0 if either rank has no steps there.
double excess_in_block(const Steps& own, const Steps& typical, bool by_forward_alone);

/// Returns its extra seconds in one part of a usual step.
double excess_from(Straggler::Cause cause, Blocks own, Blocks typical);

/// Says by how much and where a rank is slower, whether or not that is significant.
Straggler compare_ranks(int rank, Blocks own, Blocks typical, bool is_on_device,
                        bool by_forward_alone);

/// A rank is a straggler if its extra busy time passes both of these, and 2% of the step.
struct StragglerThresholds {
  double ratio;  // of the typical rank's busy time
  double standard_errors;
};

std::optional<Straggler> find_straggler(int rank, Blocks own, Blocks typical, bool is_on_device,
                                        StragglerThresholds thresholds);

}  // namespace ddpd
