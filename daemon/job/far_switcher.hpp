#pragma once

#include "daemon/job/switcher.hpp"
#include "daemon/membership/membership.hpp"

namespace ddpd {

/// For a job on several nodes. Any node can ask, each collects its own workers' votes, and the
/// Leader's Ballot decides.
class FarSwitcher final : public Switcher {
 public:
  FarSwitcher(const Attempt::Context& job, World world, cluster::Membership& membership);

  void request(Plan plan, std::optional<Duration> timeout, Done done) override;
  void leave_attempt(const std::string& refusal) override;
  void object(const std::string& why) override;
  bool is_busy() const override { return vote_ != nullptr; }

  // The Leader's messages.
  void on_propose(const Json& message);
  void on_decide(const Json& message);

 private:
  struct Vote {
    Plan plan;
    switching::Generation generation;
    Time opened_at;
    switching::Chair* chair = nullptr;  // once it is proposed there
    bool is_cast = false;
    std::optional<Time> agreed_at;
  };

  void poll();
  void collect(Vote& vote);
  void cast(const std::string& objection);
  void finish(const Plan& plan, const Outcome& outcome);

  const Attempt::Context& job_;
  World world_;
  cluster::Membership& membership_;
  std::vector<std::pair<Plan, Done>> requests_;
  std::unique_ptr<Vote> vote_;
  Timer timer_;
};

}  // namespace ddpd
