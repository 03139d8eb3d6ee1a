#pragma once

#include <map>
#include <string>

#include "daemon/loop/event_loop.hpp"
#include "daemon/loop/outbox.hpp"

namespace ddpd {

/// Does blocking work away from the loop, and comes back to it with the outcome.
class Errands {
 public:
  /// It must own what it uses, since it may outlive whoever sent it.
  using Work = std::function<void()>;

  /// Gets the text of what the work threw, or an empty one. It may destroy the Errands.
  using Done = std::function<void(const std::string& error)>;

  explicit Errands(EventLoop& loop);
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;

  /// No Done is called after this.
  ~Errands();

  /// On a thread of its own, so that one that hangs holds up no other.
  void run(Work work, Done done);

  /// After all that `queue` has already.
  void run_on(Outbox& queue, size_t bytes, Work work, Done done);

 private:
  struct Mailbox;

  Work wrap(Work work, Done done);
  void deliver();

  std::shared_ptr<Mailbox> mailbox_;
  Watch watch_;
  std::map<uint64_t, Done> waiting_;
  uint64_t sent_ = 0;
};

}  // namespace ddpd
