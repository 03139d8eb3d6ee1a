#pragma once

#include <string>

#include "common/unique_fd.hpp"
#include "daemon/loop/event_loop.hpp"

namespace ddpd {

/// Tells the service manager how the daemon is, as sd_notify(3) describes; libsystemd's own call
/// may block. The loop feeds the watchdog, so that goes hungry if the loop is stuck. Without
/// NOTIFY_SOCKET it does nothing.
class Systemd {
 public:
  explicit Systemd(EventLoop& loop);

  /// After the start, and after each reload.
  void ready();
  void reloading();

  /// Asks for `time` to stop in, whatever the unit's TimeoutStopSec.
  void stopping(Duration time);

  void status(const std::string& text);

 private:
  void send(std::string_view message) const;

  std::string address_;
  UniqueFd socket_;
  std::string status_;
  bool is_stopping_ = false;
  Timer watchdog_;
};

}  // namespace ddpd
