#pragma once

#include <map>

#include "daemon/coordinator/step_window.hpp"

namespace ddpd {

/// How gradients have travelled, going by the `op` labels of the hook's metrics.
struct GradientPath {
  bool uses_shared_memory = false;
  bool uses_network = false;  // or any other way than shared memory, such as NCCL
  bool sends_dense = false;   // over the network

  /// Adds an `op` such as gloo_dense_allreduce.
  void add(std::string_view op);
  GradientPath& operator|=(const GradientPath& other);
};

/// One step of a whole job, as `hook: auto` sees it.
struct JobStep {
  uint64_t number = 0;  // in its attempt
  StepTimes times;
  GradientPath path;
};

/// One comparison of hooks on a running job. It measures the incumbent, then each challenger that
/// could win, and then the incumbent again, in case the conditions have drifted meanwhile.
///
/// Hooks are named by their places in AutoHook::candidates(), so a lower number is preferred.
class TrialRound {
 public:
  static constexpr size_t kAllReduce = 0;
  static constexpr size_t kProcessGroup = 1;
  static constexpr size_t kFirstLossy = 2;

  /// The share of a step by which a hook must beat one that is preferred.
  static constexpr double kMargin = 0.03;

  struct Result {
    StepTimes times;
    double noise = 0;  // the standard error of times.step
    uint64_t steps = 0;
  };
  using Results = std::map<size_t, Result>;

  /// `challengers` has each one's first step: the earliest at which it can be measured.
  TrialRound(size_t incumbent, std::map<size_t, uint64_t> challengers)
      : incumbent_(incumbent), current_(incumbent), challengers_(std::move(challengers)) {}

  /// The hook whose steps add() expects, without their warm-up.
  size_t current() const { return current_; }
  void add(const JobStep& step);
  /// Takes a challenger out of the round, whether or not it has been measured.
  void disqualify(size_t challenger);

  bool has_tried_any() const { return has_tried_any_; }
  bool is_over() const { return is_over_; }

  // These are for a round that is over.
  const Results& results() const { return results_; }
  size_t winner() const { return winner_of(results_); }
  /// Whether another hook might have won, had a straggler not slowed some of the trials.
  bool is_in_doubt() const;
  /// Why no challenger was tried, if none was.
  std::string why_none_was_tried() const;
  /// The step from which a challenger that was not ready can be tried.
  std::optional<uint64_t> postponed_until() const { return postponed_until_; }

 private:
  bool has_measured_enough() const;
  bool is_clearly_slower() const;
  bool could_win(size_t challenger) const;
  void begin_next_trial();
  size_t winner_of(const Results& results) const;

  size_t incumbent_;
  size_t current_;
  std::map<size_t, uint64_t> challengers_;  // those that are left
  StepWindow window_;
  GradientPath path_;  // under allreduce, or the incumbent until that has been tried
  uint64_t step_number_ = 0;
  Results results_;
  std::optional<uint64_t> postponed_until_;
  bool has_tried_any_ = false;
  bool is_over_ = false;
};

}  // namespace ddpd
