#pragma once

#include <csignal>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/signals.hpp"

// What passes between the daemon and a keeper. A keeper is a small subreaper in a session of its
// own. It starts one worker, and exits only when the worker and all its descendants are gone. When
// the daemon's end of their socket closes, it kills them. What the worker leaves running is
// stopped, except for the host of the workers' store: see protocol/store_host.hpp.
namespace ddpd::keeper {

/// Its process name leaves out "ddpd", so that `pkill -9 ddpd` spares it to clean up.
inline constexpr const char* kName = "rank-keeper";

/// As its only argument, makes a keeper remove files instead: see daemon/process/file_cleaner.hpp.
inline constexpr std::string_view kFileCleanerMode = "--files";

inline constexpr int kControlFd = 3;  // SOCK_SEQPACKET: Commands in, Events out
inline constexpr int kLaunchFd = 4;   // a file with the encoded Launch
inline constexpr int kLockFd = 5;     // only held open

// Passed on to the worker, and above those that shell scripts redirect.
inline constexpr int kRegionFd = 100;
inline constexpr int kControlBlockFd = 101;
inline constexpr int kReleaseFd = 102;  // gives a standby its changed variables, and then a +
inline constexpr int kStoreFd = 103;    // the socket on which the store proxy hosts the store
inline constexpr int kKeepFd = 104;     // the memory in which ddpd.keep() outlives an attempt
inline constexpr int kHighestFd = kKeepFd;

struct Launch {
  std::string program;
  std::string workdir;
  std::vector<std::string> arguments;
  std::vector<std::string> environment;  // NAME=value
  int64_t grace_ns = 0;                  // for what the worker leaves running
  uint64_t open_files = 0;               // the soft limit; 0 keeps it
  bool keeps_file_limit = false;         // the daemon's raised one, in place of its user's
  std::vector<int> ignored_signals;
  std::vector<int> cpus;  // none for all

  std::string encode() const;
  static Launch decode(std::string_view encoded);
};

/// In the form that exec takes.
std::vector<char*> pointers_to(std::vector<std::string>& words);

struct Command {
  enum class Kind : int32_t {
    kStop,           // the signal goes to the worker's process group
    kNotify,         // the signal goes to whoever handles it: see handlers_of()
    kNotifyProgram,  // the same, but a shell's trap does not count as a handler
    kKill,
  };
  Kind kind;
  int32_t signal;
  int32_t delay_ms;  // for the same signal to come from outside
};

struct Event {
  enum class Kind : int32_t {
    kStarted,        // value: the pid
    kExited,         // value: as from waitpid()
    kUnhandled,      // value: the signal of a kNotify that no process would have survived
    kOnlyStoreLeft,  // of all the worker's processes; value: its host's pid, or 0
  };
  Kind kind;
  int32_t value;
  int64_t monotonic_ns;
};

}  // namespace ddpd::keeper
