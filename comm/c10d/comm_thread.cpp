#include "comm/c10d/comm_thread.hpp"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <list>
#include <mutex>
#include <utility>

namespace ddpd {
namespace {

using Clock = std::chrono::steady_clock;

thread_local bool is_comm_thread = false;

// Bounds the delay for a caller that waits for a held task in the middle of backward.
constexpr std::chrono::milliseconds kMaxHold{500};

// A task that has completed its future needs only a moment more to return.
constexpr std::chrono::milliseconds kShutdownTimeout{500};

}  // namespace

struct CommThread::State {
  std::mutex mutex;
  std::condition_variable changed;
  std::list<Task> waiting;
  std::list<Task> done;
  Task at_end;
  Clock::time_point held_until;
  bool released = false;  // it stays set while the thread runs tasks
  bool waits_for_time = false;
  bool closing = false;
  bool ended = false;

  void wait_for_tasks(std::unique_lock<std::mutex>& lock) {
    while (!closing && !released) {
      waits_for_time = Clock::now() < held_until;
      if (waits_for_time) {
        changed.wait_until(lock, Clock::time_point(held_until));
      } else if (waiting.empty()) {
        changed.wait(lock);
      } else {
        break;
      }
    }
    waits_for_time = false;
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      wait_for_tasks(lock);
      released = true;
      while (!closing && !waiting.empty()) {
        const Task& task = waiting.front();
        lock.unlock();
        task();
        lock.lock();
        done.splice(done.end(), waiting, waiting.begin());
      }
      released = false;
      if (closing) break;
    }
    lock.unlock();
    at_end();
    lock.lock();
    ended = true;
    changed.notify_all();
  }
};

CommThread::CommThread(Task at_end) : state_(std::make_shared<State>()), owner_(::getpid()) {
  state_->at_end = std::move(at_end);
  thread_ = std::thread([state = state_.get()] {
    // These signals are blocked, so that they interrupt the script's own threads.
    sigset_t outside;
    ::sigemptyset(&outside);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD})
      ::sigaddset(&outside, signal);
    ::pthread_sigmask(SIG_BLOCK, &outside, nullptr);
    ::pthread_setname_np(::pthread_self(), "ddpd-comm");
    is_comm_thread = true;
    state->serve();
  });
}

CommThread::~CommThread() {
  bool ended = false;
  const bool is_forked_copy = ::getpid() != owner_;
  if (!is_forked_copy) {
    std::unique_lock lock(state_->mutex);
    state_->closing = true;
    state_->changed.notify_all();
    ended = state_->changed.wait_for(lock, kShutdownTimeout, [this] { return state_->ended; });
  }
  if (ended) {
    thread_.join();
    return;
  }
  // Leaked on purpose: the thread still uses the state, or does not exist in this process.
  new (std::nothrow) std::pair(std::move(state_), std::move(thread_));
}

void CommThread::post(Task task, bool held) {
  std::list<Task> done;
  bool needs_wakeup = false;
  {
    const std::scoped_lock lock(state_->mutex);
    done.swap(state_->done);
    if (held && state_->waiting.empty()) state_->held_until = Clock::now() + kMaxHold;
    needs_wakeup = !state_->released && (!held || !state_->waits_for_time);
    state_->waiting.push_back(std::move(task));
    state_->released = state_->released || !held;
  }
  if (needs_wakeup) state_->changed.notify_one();
}

void CommThread::run_held_tasks_here() {
  std::list<Task> held;
  {
    const std::scoped_lock lock(state_->mutex);
    if (!state_->released) held.swap(state_->waiting);
  }
  for (const Task& task : held) task();
}

bool CommThread::is_this_thread() { return is_comm_thread; }

bool CommThread::is_idle() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->waiting.empty();
}

std::function<void()> CommThread::releaser() const {
  return [weak = std::weak_ptr(state_)] {
    const auto state = weak.lock();
    if (!state) return;
    const std::scoped_lock lock(state->mutex);
    if (state->waiting.empty() || state->released) return;
    state->released = true;
    state->changed.notify_one();
  };
}

}  // namespace ddpd
