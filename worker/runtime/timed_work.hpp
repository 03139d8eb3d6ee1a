#pragma once

#include <c10/util/SmallVector.h>

#include "comm/compat/work_proxy.hpp"
#include "metrics/meter/abi.h"
#include "metrics/record/abi.h"

namespace ddpd {

/// Makes the calling thread the one whose waits hold up training, besides autograd's. At first that
/// is the main thread. A thread that saves checkpoints or listens for messages may wait for ever
/// without delaying a step.
void note_training_thread();

/// Returns communicate(). If that throws, the daemon learns whether another rank is the cause.
template <typename Communicate>
auto noting_errors(const Communicate& communicate) try {
  return communicate();
} catch (const std::exception& error) {
  ddpd_note_communication_error(error.what());
  throw;
}

/// The meter's handle on one collective.
class TimedCollective {
 public:
  /// It needs a daemon.
  explicit TimedCollective(const ddpd_collective_info& info)
      : handle_(ddpd_collective_open(&info), ddpd_collective_close) {}

  /// As the meter's ddpd_collective_enter(), _leave() and _complete().
  void enter() const;
  void leave(bool is_complete) const { ddpd_collective_leave(handle_.get(), is_complete ? 1 : 0); }
  void complete() const { ddpd_collective_complete(handle_.get()); }

  /// Says that it is complete once the current stream gets here.
  void complete_here() const {
    enter();
    leave(/*is_complete=*/true);
  }

 private:
  std::shared_ptr<void> handle_;
};

using TimedCollectives = c10::SmallVector<TimedCollective, 1>;

/// Returns a Work that acts as `work`, and times the waits for it. It stands for several
/// collectives if the backend has coalesced them; the wait then counts as the first one's.
WorkPtr timed_work(WorkPtr work, TimedCollectives collectives);

}  // namespace ddpd
