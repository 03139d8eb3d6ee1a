#include "daemon/job/switcher.hpp"

#include "common/text.hpp"

namespace ddpd {

std::string Switcher::Outcome::describe(const Plan& plan) const {
  const std::string hook = printable(plan.describe());
  if (!refusal.empty()) return fmt::format("cannot switch to hook {}: {}", hook, refusal);
  if (was_in_force) return fmt::format("hook {} is in force already", hook);
  if (step) return fmt::format("switched to hook {} at step {}", hook, *step);
  return fmt::format("all ranks have agreed to switch to hook {} at their next step", hook);
}

Duration Switcher::next_poll(Time since) {
  return std::clamp<Duration>((Clock::now() - since) / 16, std::chrono::milliseconds(2),
                              std::chrono::milliseconds(250));
}

std::string Switcher::describe(const Attempt::Context& job,
                               const switching::Chair::Objection& objection) {
  return fmt::format("on {}, {}", job.members[objection.seat].name(), printable(objection.text));
}

void Switcher::announce(const Attempt::Context& job, const Plan& plan, const Outcome& outcome) {
  job.setting.log->log(outcome.refusal.empty() ? spdlog::level::info : spdlog::level::warn, "{}",
                       outcome.describe(plan));
}

}  // namespace ddpd
