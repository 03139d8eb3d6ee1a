#pragma once

#include "daemon/coordinator/coordinator.hpp"
#include "daemon/loop/event_loop.hpp"
#include "daemon/placement/network.hpp"
#include "daemon/resolve/resolved_job.hpp"

namespace ddpd {

/// Runs the Coordinator in node 0's daemon, with a real clock, ports and a log.
class CoordinatorHost final : private Coordinator::Env {
 public:
  /// `own_address` is empty unless the job sets one. `on_finished` is called, perhaps more than
  /// once, when the job has ended and all other nodes have left.
  CoordinatorHost(EventLoop& loop, const ResolvedJob& job, const std::string& inbox,
                  const message::Hello& hello, std::string own_address,
                  NodeTable::Transport transport, Callback on_finished);

  /// Returns the Coordinator, to be given input, and advances it in the loop's next turn.
  Coordinator& wake();
  void advance();

 private:
  Time now() override { return Clock::now(); }
  void send(const message::Envelope<message::ToNode>& envelope) override { transport_(envelope); }
  void warn(const std::string& text) override;
  void inform(const std::string& text) override { job_.log->info("{}", text); }
  AttemptEndpoints endpoints_of(int attempt, const std::vector<std::string>& peers) override;

  const ResolvedJob& job_;
  std::string own_address_;
  NodeTable::Transport transport_;
  Callback on_finished_;
  std::string last_warning_;
  std::map<int, std::array<ReservedPort, 2>> ports_;  // by attempt: the store's and the servers'
  Coordinator coordinator_;
  Timer timer_;
};

}  // namespace ddpd
