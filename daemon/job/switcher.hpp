#pragma once

#include "daemon/job/attempt.hpp"

namespace ddpd {

/// Sees a job's live switches through, one at a time. A request outlasts a restart, and is put to
/// the next attempt.
class Switcher {
 public:
  struct Outcome {
    std::string refusal;           // empty if the switch was agreed
    std::optional<uint64_t> step;  // the first under the new hook, if that has come yet
    bool is_refused = false;       // and not merely given up, for a later switch or the job's end
    bool was_in_force = false;

    std::string describe(const Plan& plan) const;
  };
  using Done = std::function<void(const Outcome&)>;

  struct World {
    /// Null while no attempt is running.
    std::function<switching::Chair*()> chair;

    /// Why the plan cannot work, as far as the daemon can tell; otherwise empty.
    std::function<std::string(const Plan&)> obstacle;

    /// Starts those of the plan's servers that are missing. Returns whether all are ready.
    std::function<bool(const Plan&)> has_servers;

    std::function<void(const Plan&)> on_agreed;
    Callback on_finished;
  };

  virtual ~Switcher() = default;

  /// Replaces a request that is still open, and answers later. With no `timeout` it stays open
  /// until the workers answer.
  virtual void request(Plan plan, std::optional<Duration> timeout, Done done) = 0;

  /// Call it before the attempt's board goes, and with a `refusal` if no other attempt follows.
  virtual void leave_attempt(const std::string& refusal) = 0;

  /// A server that was started for the switch has ended.
  virtual void object(const std::string& why) = 0;

  virtual bool is_busy() const = 0;

 protected:
  // The switch is certain once it is agreed. This only waits for the step's number.
  static constexpr std::chrono::seconds kPatienceForStep{5};

  static Duration next_poll(Time since);
  static std::string describe(const Attempt::Context& job,
                              const switching::Chair::Objection& objection);
  static void announce(const Attempt::Context& job, const Plan& plan, const Outcome& outcome);
};

}  // namespace ddpd
