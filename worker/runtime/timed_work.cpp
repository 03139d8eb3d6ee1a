#include "worker/runtime/timed_work.hpp"

#include <c10/util/ScopeExit.h>

#include <ranges>
#include <thread>

#include "comm/compat/autograd.hpp"

namespace ddpd {
namespace {

std::atomic<std::thread::id> training_thread;

bool is_training_thread() {
  thread_local const bool is_main = ::gettid() == ::getpid();
  const std::thread::id noted = training_thread;
  return (noted == std::thread::id() ? is_main : noted == std::this_thread::get_id()) ||
         compat::in_backward();
}

class TimedWork final : public compat::WorkProxy {
 public:
  TimedWork(WorkPtr inner, TimedCollectives collectives)
      : WorkProxy(std::move(inner)), collectives_(std::move(collectives)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    collectives_.front().enter();
    bool is_complete = false;
    const auto leave = c10::make_scope_exit([&] {
      collectives_.front().leave(is_complete);
      if (!is_complete) return;
      for (const TimedCollective& other : std::views::drop(collectives_, 1)) other.complete_here();
    });
    is_complete = noting_errors([&] { return WorkProxy::wait(timeout); });
    return is_complete;
  }

 private:
  TimedCollectives collectives_;
};

}  // namespace

void note_training_thread() { training_thread = std::this_thread::get_id(); }

void TimedCollective::enter() const {
  ddpd_collective_enter(handle_.get(), is_training_thread() ? 1 : 0);
}

WorkPtr timed_work(WorkPtr work, TimedCollectives collectives) {
  return c10::make_intrusive<TimedWork>(std::move(work), std::move(collectives));
}

}  // namespace ddpd
