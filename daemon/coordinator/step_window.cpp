#include "daemon/coordinator/step_window.hpp"

#include <cmath>

namespace ddpd {
namespace {

double quantile_of_sorted(const std::vector<double>& values, double share) {
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   place - static_cast<double>(below));
}

}  // namespace

bool StepWindow::spans(size_t min_steps, double min_seconds) const {
  constexpr size_t kMaxSteps = 1024;
  return size() >= kMaxSteps || (size() >= min_steps && seconds_ >= min_seconds);
}

std::vector<double> StepWindow::sorted(double StepTimes::* part) const {
  std::vector<double> values;
  values.reserve(size());
  for (const StepTimes& times : steps_) values.push_back(times.*part);
  std::ranges::sort(values);
  return values;
}

StepTimes StepWindow::medians() const {
  StepTimes result;
  for (const auto part :
       {&StepTimes::step, &StepTimes::exposed, &StepTimes::busy, &StepTimes::latency})
    result.*part = quantile_of_sorted(sorted(part), 0.5);
  return result;
}

double StepWindow::shortest(double StepTimes::* part) const {
  return std::ranges::min(steps_, {}, part).*part;
}

// For normal noise the median's standard error is 1.253 σ / √n, and the quartiles are 1.349 σ
// apart.
double StepWindow::noise() const {
  const std::vector<double> values = sorted(&StepTimes::step);
  const double spread = quantile_of_sorted(values, 0.75) - quantile_of_sorted(values, 0.25);
  return 1.253 / 1.349 * spread / std::sqrt(static_cast<double>(size()));
}

}  // namespace ddpd
