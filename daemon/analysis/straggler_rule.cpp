#include "daemon/analysis/straggler_rule.hpp"

namespace ddpd {
namespace {

constexpr size_t kMinBlocks = 8;
constexpr double kMinShareOfStep = 0.02;

enum Phase : size_t { kForwardPhase, kBackwardPhase, kRestPhase };

double time_in(Phase phase, const Steps& steps) {
  if (phase == kRestPhase) return std::max(0.0, steps.rest() - steps.mean(region::kCheckpoint));
  return steps.mean(phase == kForwardPhase ? region::kForward : region::kBackward);
}

double time_in(Straggler::Cause part_of_rest, const Steps& steps) {
  if (part_of_rest != Straggler::kOther)
    return steps.mean(region::kData + (size_t{part_of_rest} - Straggler::kData));
  return time_in(kRestPhase, steps) - steps.mean(region::kData) - steps.mean(region::kOptimizer) -
         steps.mean(region::kGc);
}

double starved_share(const Steps& steps) {
  return steps.mean(region::kStarved) / std::max(steps.mean(region::kWhole), 1e-9);
}

// By how much the typical host takes longer to launch a phase than its device to run it. A hook's
// time counts if it is not a wait: if both hosts spend it, and the typical device stays busy.
double launch_time(Phase phase, const Steps& own, const Steps& typical) {
  const double in_hooks =
      std::min(own.mean(region::kHostInHooks), typical.mean(region::kHostInHooks));
  return typical.mean(region::kForwardHostExcess + size_t{phase}) +
         (phase == kBackwardPhase ? (1 - starved_share(typical)) * in_hooks : 0);
}

// In a launch-bound job, only the last host's device idles between kernels; the others idle in the
// collective. So a starved device's time is compared with what the typical host needs to launch.
double excess_in(std::initializer_list<Phase> phases, const Steps& own, const Steps& typical) {
  double excess = 0;
  double launching = 0;
  for (const Phase phase : phases) {
    excess += time_in(phase, own) - time_in(phase, typical);
    launching += launch_time(phase, own, typical);
  }
  return excess - std::min(std::max(excess, 0.0), starved_share(own) * launching);
}

template <typename Difference>
Estimate paired(Blocks own, Blocks typical, const Difference& difference) {
  std::vector<double> differences;
  for (size_t i = 0; i < std::min(own.size(), typical.size()); ++i) {
    if (own[i].count > 0 && typical[i].count > 0)
      differences.push_back(difference(own[i], typical[i]));
  }
  return winsorized(std::move(differences));
}

Estimate excess_over(Blocks own, Blocks typical, bool by_forward_alone) {
  return paired(own, typical, [by_forward_alone](const Steps& one, const Steps& other) {
    return excess_in_block(one, other, by_forward_alone);
  });
}

Straggler::Cause main_cause(Blocks own, Blocks typical) {
  const Phase slowest =
      std::ranges::max({kForwardPhase, kBackwardPhase, kRestPhase}, {}, [&](Phase phase) {
        const auto difference = [phase](const Steps& one, const Steps& other) {
          return excess_in({phase}, one, other);
        };
        return paired(own, typical, difference).mean;
      });
  using enum Straggler::Cause;
  if (slowest != kRestPhase) return slowest == kForwardPhase ? kForward : kBackward;
  return std::ranges::max({kOther, kData, kOptimizer, kGc}, {},
                          [&](Straggler::Cause part) { return excess_from(part, own, typical); });
}

}  // namespace

double usual_busy_time(Blocks blocks) {
  return winsorized_mean(
      blocks, [](const Steps& block) { return block.busy() - block.mean(region::kCheckpoint); });
}

double excess_in_block(const Steps& own, const Steps& typical, bool by_forward_alone) {
  if (own.count == 0 || typical.count == 0) return 0;
  return by_forward_alone ? excess_in({kForwardPhase}, own, typical)
                          : excess_in({kForwardPhase, kBackwardPhase, kRestPhase}, own, typical);
}

double excess_from(Straggler::Cause cause, Blocks own, Blocks typical) {
  const auto difference = [cause](const Steps& one, const Steps& other) {
    if (cause > Straggler::kBackward) return time_in(cause, one) - time_in(cause, other);
    return excess_in({cause == Straggler::kForward ? kForwardPhase : kBackwardPhase}, one, other);
  };
  return paired(own, typical, difference).mean;
}

Straggler compare_ranks(int rank, Blocks own, Blocks typical, bool is_on_device,
                        bool by_forward_alone) {
  const double excess = excess_over(own, typical, by_forward_alone).mean;
  // With a device, the typical rank's own times leave out what its host needs to launch the work.
  double usual = is_on_device ? usual_busy_time(own) - excess : usual_busy_time(typical);
  if (by_forward_alone)
    usual =
        winsorized_mean(own, [](const Steps& one) { return one.mean(region::kForward); }) - excess;
  return {.rank = rank,
          .cause = by_forward_alone ? Straggler::kForward : main_cause(own, typical),
          .excess = excess,
          .ratio = excess / std::max(usual, 1e-9),
          .is_by_forward_alone = by_forward_alone};
}

std::optional<Straggler> find_straggler(int rank, Blocks own, Blocks typical, bool is_on_device,
                                        StragglerThresholds thresholds) {
  // Collectives that wait for a slow device take compute from the other ranks' backward passes.
  for (const bool by_forward_alone : {false, true}) {
    if (by_forward_alone && !is_on_device) break;
    const Estimate excess = excess_over(own, typical, by_forward_alone);
    if (excess.count < kMinBlocks || excess.mean <= thresholds.standard_errors * excess.error)
      continue;
    const double step =
        winsorized_mean(typical, [](const Steps& block) { return block.mean(region::kWhole); });
    if (excess.mean <= kMinShareOfStep * step) continue;
    const Straggler slow = compare_ranks(rank, own, typical, is_on_device, by_forward_alone);
    // What a rank does in only some steps, such as an evaluation, is its job and not a fault.
    const bool is_occasional = slow.cause == Straggler::kOther && excess.median < excess.mean / 2;
    if (slow.ratio > thresholds.ratio && !is_occasional) return slow;
  }
  return std::nullopt;
}

}  // namespace ddpd
