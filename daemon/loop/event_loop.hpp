#pragma once

#include <uv.h>

#include <functional>
#include <memory>

#include "common/duration.hpp"

// libuv with lifetimes. The daemon's state lives on this one thread, and its callbacks do no
// blocking I/O. A Timer, Watch or SignalHandler stops when it is destroyed, which its own callback
// may do, and must not outlive its loop.
namespace ddpd {

using Callback = std::function<void()>;

class EventLoop {
 public:
  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  void run() { uv_run(&loop_, UV_RUN_DEFAULT); }
  void stop() { uv_stop(&loop_); }
  uv_loop_t* raw() { return &loop_; }

 private:
  uv_loop_t loop_{};
};

/// libuv frees a handle some time after it is closed, so the handle lives apart from its owner.
struct LoopHandle {
  uv_any_handle uv{};
  Callback callback;

  struct Close {
    void operator()(LoopHandle* handle) const;
  };
  using Owner = std::unique_ptr<LoopHandle, Close>;
};

class Timer {
 public:
  Timer(EventLoop& loop, Callback callback);

  /// Each replaces the one before it. Neither fires early.
  void once(Duration delay);
  void every(Duration period);

  bool is_set() const { return uv_is_active(&handle_->uv.handle) != 0; }
  void cancel() { uv_timer_stop(&handle_->uv.timer); }

 private:
  LoopHandle::Owner handle_;
};

/// Calls back while a descriptor is ready, or has an error. Makes it non-blocking. Destroy the
/// Watch before closing the descriptor.
class Watch {
 public:
  enum Interest {
    kNothing = 0,
    kReading = UV_READABLE,
    kWriting = UV_WRITABLE,
    kBoth = UV_READABLE | UV_WRITABLE
  };

  Watch(EventLoop& loop, int fd, Callback callback);
  void wait_for(Interest interest);

 private:
  LoopHandle::Owner handle_;
};

class SignalHandler {
 public:
  SignalHandler(EventLoop& loop, int signal, Callback callback);

 private:
  LoopHandle::Owner handle_;
};

}  // namespace ddpd
