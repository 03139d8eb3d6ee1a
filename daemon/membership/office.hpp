#pragma once

#include "daemon/cluster/leader.hpp"
#include "daemon/launch/reserved_port.hpp"
#include "daemon/loop/event_loop.hpp"
#include "daemon/setting/setting.hpp"

namespace ddpd::cluster {

/// Gives the Leader on node 0 a real clock, ports and a log.
class Office final : private Leader::World {
 public:
  using Send = std::function<void(const std::string& inbox, const Json& message)>;

  /// `on_finished` comes, perhaps again, once all other nodes have heard of the job's end.
  Office(EventLoop& loop, const JobSetting& setting, const Json& hello, std::string own_address,
         Send send, Callback on_finished);

  /// Throws std::exception if it is not understood.
  void receive(const Json& message);
  void on_store_lost();

  bool is_finished() const { return leader_.is_finished(); }

 private:
  Time now() override { return Clock::now(); }
  void send(const std::string& inbox, const Json& message) override { send_(inbox, message); }
  void warn(const std::string& text) override;
  Json meetings(int attempt, const std::vector<std::string>& addresses) override;

  void advance();

  const JobSetting& setting_;
  std::string own_address_;
  Send send_;
  Callback on_finished_;
  std::string last_warning_;
  std::map<int, std::array<ReservedPort, 2>> ports_;  // by attempt
  Leader leader_;
  Timer alarm_;
};

}  // namespace ddpd::cluster
