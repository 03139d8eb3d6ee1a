#pragma once

#include "daemon/job/attempt.hpp"

namespace ddpd {

/// Sees a job's live switches through, one at a time. The workers decide: see switching/board.hpp.
/// A request outlasts a restart, and is put to the next attempt.
class HookSwitch {
 public:
  struct Outcome {
    std::string refusal;           // empty if the switch was agreed
    std::optional<uint64_t> step;  // the first under the new hook, if that has come yet
    bool is_refused = false;       // and not merely given up, for a later switch or the job's end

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

  HookSwitch(const Attempt::Context& job, World world);

  /// Replaces a request that is still open, and answers later. With no `timeout` it stays open
  /// until the workers answer.
  void request(Plan plan, std::optional<Duration> timeout, Done done);

  /// Call it before the attempt's board goes, and with a `refusal` if no other attempt follows.
  void leave_attempt(const std::string& refusal = "", bool is_refused = false);

  bool is_busy() const { return request_ != nullptr; }

 private:
  struct Request {
    Plan plan;
    Time made_at;
    Time deadline;
    Done done;
    switching::Chair* chair = nullptr;  // once it is proposed there
    std::optional<Time> agreed_at;
  };

  void poll();
  void advance(Request& request);
  void propose(Request& request);
  bool take_verdict(Request& request, switching::Chair::Verdict verdict);
  std::string why_late(const Request& request) const;
  void finish(const Outcome& outcome);

  const Attempt::Context& job_;
  World world_;
  std::unique_ptr<Request> request_;
  Timer timer_;
};

}  // namespace ddpd
