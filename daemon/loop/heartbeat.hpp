#pragma once

#include <atomic>

#include "daemon/loop/event_loop.hpp"

namespace ddpd {

/// Lets other threads see whether the event loop is still turning.
class Heartbeat {
 public:
  explicit Heartbeat(EventLoop& loop) : timer_(loop, [last = last_] { *last = Clock::now(); }) {
    timer_.every(std::chrono::seconds(2));
  }

  /// For any thread, and valid after the Heartbeat is gone.
  std::function<bool()> probe() const {
    return [last = last_] { return Clock::now() - last->load() < std::chrono::seconds(10); };
  }

 private:
  std::shared_ptr<std::atomic<Time>> last_ = std::make_shared<std::atomic<Time>>(Clock::now());
  Timer timer_;
};

}  // namespace ddpd
