#pragma once

#include <functional>
#include <memory>

#include "common/duration.hpp"

namespace ddpd {

/// A thread that does blocking writes for the event loop, in order, from a bounded queue.
///
/// While the destination is only slower than its producers, is_busy() asks them to pause, and
/// nothing is lost. Once a single write has taken a second, nobody is asked to wait any more: the
/// queue fills, and post() refuses.
class Outbox {
 public:
  /// ddpd's own records have room that workers' output cannot take.
  enum class Lane { kBulk, kReserved };

  Outbox();
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;

  /// Does not wait, so a write may outlive the Outbox. It must own what it uses, and not throw.
  ~Outbox();

  /// From any thread. `bytes` is the memory that `write` holds.
  bool post(Lane lane, size_t bytes, std::function<void()> write);

  bool is_busy() const;

  /// How long the present write has taken; zero if there is none.
  Duration stuck_for() const;

  /// Waits until the queue is empty, or one write has taken `patience`. Returns whether it is.
  bool flush(Duration patience);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ddpd
