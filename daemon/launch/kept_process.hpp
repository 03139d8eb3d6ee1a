#pragma once

#include <optional>

#include "daemon/keeper/protocol.hpp"
#include "daemon/launch/starter.hpp"
#include "daemon/loop/event_loop.hpp"

namespace ddpd {

/// A worker and all its descendants, under a keeper. Destroying it kills them.
class KeptProcess {
 public:
  /// Called on the loop. on_exit comes exactly once, and then on_gone, which alone may destroy
  /// this.
  struct Listener {
    std::function<void(pid_t)> on_start;
    std::function<void(int signal)> on_unhandled;
    std::function<void(int wait_status, Time)> on_exit;
    std::function<void()> on_gone;
  };

  /// `descriptors` maps the worker's numbers to ours. Throws std::system_error.
  KeptProcess(EventLoop& loop, Starter& starter, keeper::Launch launch, const std::string& title,
              std::map<int, int> descriptors, Listener listener);
  KeptProcess(const KeptProcess&) = delete;
  KeptProcess& operator=(const KeptProcess&) = delete;
  ~KeptProcess() { starter_.forget(keeper_.id); }

  void send(keeper::Order order) const;

 private:
  void receive();
  void on_keeper_exit(int wait_status);

  Starter& starter_;
  Listener listener_;
  Starter::Keeper keeper_{};
  std::optional<Watch> watch_;
  bool exited_ = false;
};

}  // namespace ddpd
