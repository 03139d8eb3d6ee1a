#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace ddpd {

/// The communication thread of one Communicator. It runs tasks in order. They may block on other
/// ranks, which autograd's thread must not.
///
/// The thread never destroys a task: the next post() or the destructor does. So it never drops the
/// last reference to a tensor that Python knows, which would abort an interpreter that is exiting.
class CommThread {
 public:
  using Task = std::function<void()>;  // must not throw

  /// `at_end` is the last thing to run on the thread.
  explicit CommThread(Task at_end);
  CommThread(const CommThread&) = delete;
  CommThread& operator=(const CommThread&) = delete;

  /// Drops the tasks that have not begun. If one still waits for a peer, the thread is left
  /// running.
  ~CommThread();

  /// Queues a task. A `held` one does not start until a task that is not held is posted, a releaser
  /// is called, or half a second has passed since the oldest was posted.
  void post(Task task, bool held);

  /// Runs the held tasks on the calling thread, which must be the one that posts. If the thread has
  /// begun on them, it returns at once.
  void run_held_tasks_here();

  /// Whether the caller is a CommThread.
  static bool is_this_thread();

  /// Whether all of its tasks have returned.
  bool is_idle() const;

  /// Returns a function that starts the held tasks. Any thread may call it, even after this object
  /// is destroyed.
  std::function<void()> releaser() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread thread_;
  pid_t owner_;
};

}  // namespace ddpd
