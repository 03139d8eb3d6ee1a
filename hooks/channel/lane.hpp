#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace ddpd {

/// A thread that runs one model's tasks in their order. They may block, which backward may not.
///
/// The lane never destroys a task: the next post() or the destructor does. So the last reference
/// to a tensor that Python knows is never dropped on this thread, which would abort an interpreter
/// that is exiting.
class Lane {
 public:
  using Task = std::function<void()>;  // must not throw

  /// `at_end` is the last thing to run on the thread.
  explicit Lane(Task at_end);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  /// Drops tasks that have not begun. One that still waits for a peer is left to finish alone.
  ~Lane();

  /// A held task waits for a later one that is not, or for a releaser, but never for long.
  void post(Task task, bool held);

  /// For any thread, and valid after the Lane is gone.
  std::function<void()> releaser() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread thread_;
  pid_t owner_;
};

}  // namespace ddpd
