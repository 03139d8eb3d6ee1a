#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/unique_fd.hpp"

namespace ddpd {

/// Starts keepers: as the daemon's own children, or as those of another SLURM task.
class Starter {
 public:
  using OnExit = std::function<void(int wait_status)>;

  struct Keeper {
    pid_t id;  // means something to its Starter alone
    UniqueFd control;
  };

  virtual ~Starter() = default;

  /// `descriptors` maps the keeper's numbers to ours. Throws std::system_error.
  Keeper start(const std::string& title, std::map<int, int> descriptors, OnExit on_exit);

  /// Its OnExit will not be called.
  void forget(pid_t id) {
    if (keepers_.contains(id)) keepers_[id] = nullptr;
  }

  /// In case somebody has stopped it.
  virtual void wake(pid_t id) = 0;

  /// The soft limit on descriptors that the user had, before a daemon raised its own.
  virtual uint64_t original_open_files() const = 0;

  /// With the control socket among `descriptors`.
  virtual pid_t start_with(const std::string& title, std::map<int, int> descriptors,
                           OnExit on_exit) = 0;

 protected:
  std::map<pid_t, OnExit>& keepers() { return keepers_; }

 private:
  std::map<pid_t, OnExit> keepers_;
};

}  // namespace ddpd
