#pragma once

#include <map>
#include <set>
#include <string>

#include "daemon/launch/layout.hpp"
#include "daemon/launch/starter.hpp"
#include "daemon/loop/event_loop.hpp"

namespace ddpd {

/// Starts keepers, which are the daemon's only children, and reaps them. One for each process.
///
/// The daemon is a subreaper too. If somebody kills a keeper, what it kept falls to the daemon, and
/// is killed.
class Children final : public Starter {
 public:
  /// Each keeper holds `lock` open, unless that is negative.
  Children(EventLoop& loop, const Layout& layout, int lock);
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;

  /// Waits a moment for keepers that are still killing what they kept.
  ~Children() override;

  pid_t start_with(const std::string& title, std::map<int, int> descriptors,
                   OnExit on_exit) override;
  void wake(pid_t id) override;
  uint64_t original_open_files() const override { return original_open_files_; }

 private:
  void reap();
  void kill_strays();

  std::string program_;
  int lock_;
  std::set<pid_t> inherited_;  // of a shell that became the daemon by exec
  uint64_t original_open_files_ = 0;
  SignalHandler exits_;
};

}  // namespace ddpd
