#include "daemon/coordinator/trial_round.hpp"

#include <fmt/format.h>

#include <cmath>

namespace ddpd {
namespace {

bool hides_communication(const StepTimes& times) {
  return times.exposed < TrialRound::kMargin * times.step;
}

// The time for which the least busy rank waits for the others.
double lateness_in(const StepTimes& times) { return times.step - times.exposed - times.busy; }

const TrialRound::Result& fastest_of(const TrialRound::Results& results) {
  return std::ranges::min_element(results, {},
                                  [](const auto& entry) { return entry.second.times.step; })
      ->second;
}

}  // namespace

void GradientPath::add(std::string_view op) {
  const bool stays_on_host = op.starts_with("shm_");
  *this |= {.uses_shared_memory = stays_on_host || op.starts_with("two_level_"),
            .uses_network = !stays_on_host,
            .sends_dense = !stays_on_host && op.find("sparse") == std::string_view::npos};
}

GradientPath& GradientPath::operator|=(const GradientPath& other) {
  uses_shared_memory = uses_shared_memory || other.uses_shared_memory;
  uses_network = uses_network || other.uses_network;
  sends_dense = sends_dense || other.sends_dense;
  return *this;
}

void TrialRound::add(const JobStep& step) {
  step_number_ = step.number;
  if (current_ == kAllReduce && window_.size() == 0) path_ = {};
  if (current_ == kAllReduce || !has_tried_any_) path_ |= step.path;
  window_.add(step.times);
  if (!has_measured_enough() && !is_clearly_slower()) return;

  // The incumbent keeps the better of its two results, so a challenger has to beat both.
  const Result result{window_.medians(), window_.noise(), window_.size()};
  const auto [known, is_first] = results_.try_emplace(current_, result);
  if (result.times.step < known->second.times.step) known->second = result;
  is_over_ = !is_first;
  if (is_first) begin_next_trial();
}

void TrialRound::disqualify(size_t challenger) {
  challengers_.erase(challenger);
  results_.erase(challenger);
  if (current_ == challenger) begin_next_trial();
}

// Noisy steps get a longer trial.
bool TrialRound::has_measured_enough() const {
  constexpr size_t kMinSteps = 10;
  constexpr size_t kStepsIfNoisy = 20;
  constexpr double kMinSeconds = 0.2;
  return window_.spans(kMinSteps, kMinSeconds) &&
         (window_.size() >= kStepsIfNoisy ||
          window_.noise() <= kMargin / 3 * window_.medians().step);
}

// Even its shortest step is far longer than the fastest hook's median. That takes fewer steps if
// communication explains it, since then it is no passing disturbance.
bool TrialRound::is_clearly_slower() const {
  constexpr double kClearly = 0.15;
  if (results_.empty()) return false;
  const StepTimes& best = fastest_of(results_).times;
  const double excess = kClearly * best.step;
  const bool waits_longer = window_.shortest(&StepTimes::exposed) > best.exposed + excess;
  return window_.size() >= (waits_longer ? 3 : 8) &&
         window_.shortest(&StepTimes::step) > best.step + excess;
}

bool TrialRound::could_win(size_t challenger) const {
  if (challenger == kAllReduce) return true;
  const bool cannot_save_enough = std::ranges::any_of(results_, [challenger](const auto& entry) {
    return entry.first < challenger && hides_communication(entry.second.times);
  });
  if (cannot_save_enough || !path_.uses_network) return false;
  return challenger == kProcessGroup ? path_.uses_shared_memory : path_.sends_dense;
}

void TrialRound::begin_next_trial() {
  window_ = {};
  while (!challengers_.empty()) {
    const auto [challenger, first_step] = *challengers_.begin();
    challengers_.erase(challenger);
    if (!could_win(challenger)) continue;
    if (first_step > step_number_) {
      postponed_until_ = std::min(first_step, postponed_until_.value_or(first_step));
      continue;
    }
    current_ = challenger;
    has_tried_any_ = true;
    return;
  }
  current_ = incumbent_;
  is_over_ = !has_tried_any_;
}

// The most preferred hook that is about as fast as the fastest. One that is preferred to the
// incumbent must come closer, so that a hook near the margin does not win and lose by turns.
size_t TrialRound::winner_of(const Results& results) const {
  const Result& fastest = fastest_of(results);
  const double margin = kMargin * fastest.times.step;
  return std::ranges::find_if(
             results,
             [&](const auto& entry) {
               const auto& [hook, result] = entry;
               // A trial that was cut short has too few steps to estimate its noise from.
               const double noise = std::min(std::hypot(result.noise, fastest.noise), 2 * margin);
               const double tolerance = hook < incumbent_ ? std::max(margin * 2 / 3, 1.5 * noise)
                                                          : std::max(margin, 2 * noise);
               return result.times.step <= fastest.times.step + tolerance;
             })
      ->first;
}

bool TrialRound::is_in_doubt() const {
  double least = HUGE_VAL;
  for (const auto& [hook, result] : results_) least = std::min(least, lateness_in(result.times));
  Results undisturbed = results_;
  for (auto& [hook, result] : undisturbed) {
    const double delay = lateness_in(result.times) - least;
    if (delay > 2 * kMargin * result.times.step) result.times.step -= delay;
  }
  return winner_of(undisturbed) != winner();
}

std::string TrialRound::why_none_was_tried() const {
  if (path_.uses_shared_memory && !path_.uses_network)
    return "the gradients go only through shared memory, which neither the process group nor "
           "compression beats";
  if (hides_communication(results_.at(incumbent_).times))
    return fmt::format("exposed communication is under {:.0f}% of a step", 100 * kMargin);
  if (!path_.sends_dense) return "no dense gradients are sent, and no hook compresses sparse ones";
  if (postponed_until_)
    return fmt::format("the next hook's start_step, {}, has not come", *postponed_until_);
  return "no other lossless hook could be faster, and `allow` leaves no lossy one to try";
}

}  // namespace ddpd
