#include "daemon/loop/event_loop.hpp"

#include <algorithm>
#include <system_error>

namespace ddpd {
namespace {

void require(int status) {
  if (status < 0)
    throw std::system_error(-status, std::generic_category(), "the event loop failed");
}

template <typename Init>
LoopHandle::Owner open_handle(Callback callback, const Init& init) {
  auto handle = std::make_unique<LoopHandle>();
  handle->callback = std::move(callback);
  require(init(handle->uv));
  handle->uv.handle.data = handle.get();
  return LoopHandle::Owner(handle.release());
}

constexpr auto kDispatch = [](auto* handle, auto... /*details*/) {
  static_cast<LoopHandle*>(handle->data)->callback();
};

// libuv's clock is in whole milliseconds, rounded down.
uint64_t milliseconds(Duration delay) {
  if (delay <= Duration::zero()) return 0;
  return std::chrono::ceil<std::chrono::milliseconds>(delay).count() + 1;
}

}  // namespace

EventLoop::EventLoop() { require(uv_loop_init(&loop_)); }

EventLoop::~EventLoop() {
  uv_run(&loop_, UV_RUN_NOWAIT);  // frees the handles that were closed
  uv_loop_close(&loop_);
}

void LoopHandle::Close::operator()(LoopHandle* handle) const {
  uv_close(&handle->uv.handle,
           [](uv_handle_t* closed) { delete static_cast<LoopHandle*>(closed->data); });
}

Timer::Timer(EventLoop& loop, Callback callback)
    : handle_(open_handle(std::move(callback), [&](uv_any_handle& uv) {
        return uv_timer_init(loop.raw(), &uv.timer);
      })) {}

void Timer::once(Duration delay) {
  uv_update_time(handle_->uv.handle.loop);
  uv_timer_start(&handle_->uv.timer, kDispatch, milliseconds(delay), 0);
}

void Timer::every(Duration period) {
  once(period);
  uv_timer_set_repeat(&handle_->uv.timer, milliseconds(period));
}

Watch::Watch(EventLoop& loop, int fd, Callback callback)
    : handle_(open_handle(std::move(callback), [&](uv_any_handle& uv) {
        return uv_poll_init(loop.raw(), &uv.poll, fd);
      })) {
  wait_for(kReading);
}

void Watch::wait_for(Interest interest) {
  require(uv_poll_start(&handle_->uv.poll, interest, kDispatch));
}

SignalHandler::SignalHandler(EventLoop& loop, int signal, Callback callback)
    : handle_(open_handle(std::move(callback), [&](uv_any_handle& uv) {
        return uv_signal_init(loop.raw(), &uv.signal);
      })) {
  require(uv_signal_start(&handle_->uv.signal, kDispatch, signal));
}

}  // namespace ddpd
