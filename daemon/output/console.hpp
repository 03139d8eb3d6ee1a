#pragma once

#include <atomic>
#include <string>

#include "daemon/loop/outbox.hpp"

namespace ddpd {

using DropCount = std::shared_ptr<std::atomic<uint64_t>>;

/// The daemon's stdout and stderr, which may be slow, stuck or closed. While it lives, spdlog's
/// default logger and its clones write here; a clone's name starts its lines.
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

  bool is_busy() const { return out_->is_busy() || err_->is_busy(); }

 private:
  Outbox& outbox_of(int fd) const;

  // One and the same if both streams go to one place, where their lines must not mix. Otherwise a
  // stuck stdout does not hold up our messages.
  std::shared_ptr<Outbox> out_ = std::make_shared<Outbox>();
  std::shared_ptr<Outbox> err_;
};

}  // namespace ddpd
