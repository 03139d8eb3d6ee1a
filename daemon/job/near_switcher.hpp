#pragma once

#include "daemon/job/switcher.hpp"

namespace ddpd {

/// For a job on one node, where the workers decide: see switching/board.hpp.
class NearSwitcher final : public Switcher {
 public:
  NearSwitcher(const Attempt::Context& job, World world);

  void request(Plan plan, std::optional<Duration> timeout, Done done) override;
  void leave_attempt(const std::string& refusal) override { withdraw(refusal, false); }
  void object(const std::string& why) override { withdraw(why, true); }
  bool is_busy() const override { return request_ != nullptr; }

 private:
  struct Request {
    Plan plan;
    Time made_at;
    Time deadline;
    Done done;
    switching::Chair* chair = nullptr;  // once it is proposed there
    std::optional<Time> agreed_at;
  };

  void withdraw(const std::string& refusal, bool is_refused);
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
