#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "metrics/record/series.hpp"

namespace ddpd::meter {

/// The time on a device that works behind the host. Neither method waits for the device.
class DeviceClock {
 public:
  using Mark = void*;

  virtual ~DeviceClock() = default;
  /// The point that the calling thread's stream has been given work up to; null if it cannot be
  /// had.
  virtual Mark mark() = 0;
  /// When the device got there, in nanoseconds, if it has. That uses the mark up. One thread at a
  /// time calls it.
  virtual std::optional<uint64_t> read(Mark mark) = 0;
};

/// Tells actions when they happened, one at a time. By the host's clock that is at once. By a
/// device's it is later, in replay(), so they see what has finished and not what was enqueued.
class Sequencer {
 public:
  /// Whether an action is on the training's stream, or on one that a hook has.
  enum Lane { kInOrder, kAside };

  /// `action` takes the time, and must own what it uses.
  template <typename Action>
  void post(Lane lane, Action&& action) {
    if (!has_device_) {
      const std::scoped_lock lock(mutex_);
      action(monotonic_ns());
    } else if (DeviceClock::Mark mark = device_->mark()) {
      // Only now: behind a device that is stuck a mark may block, and replay() must go on then.
      const std::scoped_lock lock(mutex_);
      posted_[lane].push_back({mark, std::forward<Action>(action)});
    }
  }

  /// Once, and for good.
  void use(std::unique_ptr<DeviceClock> device);
  /// Runs the actions that the device has reached. Returns whether others are left.
  bool replay();

  /// Around fork().
  std::mutex& mutex() { return mutex_; }

 private:
  struct Pending {
    DeviceClock::Mark mark;
    std::function<void(uint64_t)> action;
  };

  bool run_if_due(const Pending& pending);

  std::mutex mutex_;
  std::unique_ptr<DeviceClock> device_;
  std::atomic<bool> has_device_ = false;
  std::array<std::deque<Pending>, 2> posted_;
  std::mutex replaying_;
  std::array<std::deque<Pending>, 2> taken_;
};

}  // namespace ddpd::meter
