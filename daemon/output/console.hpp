#pragma once

#include <atomic>
#include <string>

#include "daemon/loop/outbox.hpp"

namespace ddpd {

using DropCount = std::shared_ptr<std::atomic<uint64_t>>;

/// The daemon's stdout and stderr, which may be slow, stuck or closed. While it lives, spdlog's
/// default logger writes here.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  /// Waits for what is queued, unless the reader has stopped reading.
  ~Console();

  /// Queues whole lines. Those that do not get there are added to `dropped`.
  void print(int fd, std::string lines, const DropCount& dropped);

  /// The same for ddpd's own words, which a flood from the workers does not crowd out.
  void announce(int fd, std::string lines);

  bool is_busy() const { return outbox_->is_busy(); }

 private:
  std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
};

}  // namespace ddpd
