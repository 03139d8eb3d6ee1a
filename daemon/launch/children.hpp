#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/unique_fd.hpp"
#include "daemon/launch/layout.hpp"
#include "daemon/loop/event_loop.hpp"

namespace ddpd {

/// Starts keepers, which are the daemon's only children, and reaps them. One for each process.
///
/// The daemon is a subreaper too. If somebody kills a keeper, what it kept falls to the daemon, and
/// is killed.
class Children {
 public:
  using OnExit = std::function<void(int wait_status)>;

  struct Keeper {
    pid_t pid;
    UniqueFd control;
  };

  /// Each keeper holds `lock` open, unless that is negative.
  Children(EventLoop& loop, const Layout& layout, int lock);
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;

  /// Waits a moment for keepers that are still killing what they kept.
  ~Children();

  /// `descriptors` maps the keeper's numbers to ours. Throws std::system_error.
  Keeper start(std::vector<std::string> arguments, std::map<int, int> descriptors, OnExit on_exit);

  /// Its OnExit will not be called.
  void forget(pid_t pid);

  /// The soft limit on descriptors from before the daemon raised its own.
  uint64_t original_open_files() const { return original_open_files_; }

 private:
  void reap();
  void kill_strays() const;

  std::string program_;
  int lock_;
  std::map<pid_t, OnExit> keepers_;
  std::set<pid_t> inherited_;  // of a shell that became the daemon by exec
  uint64_t original_open_files_ = 0;
  SignalHandler exits_;
};

}  // namespace ddpd
