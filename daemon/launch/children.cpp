#include "daemon/launch/children.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

#include "daemon/keeper/process_tree.hpp"
#include "daemon/keeper/protocol.hpp"

namespace ddpd {
namespace {

constexpr int kSweeps = 100;  // a process in an uninterruptible wait must not hold up the loop

pid_t spawn(const std::string& program, std::vector<std::string>& arguments,
            const std::map<int, int>& descriptors) {
  // Moved out of the way first, so that placing one cannot overwrite another.
  std::map<int, UniqueFd> copies;
  for (const auto& [theirs, ours] : descriptors) {
    copies[theirs].reset(checked(::fcntl(ours, F_DUPFD_CLOEXEC, keeper::kHighestFd + 1), "dup"));
  }
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int fd = keeper::kRegionFd; fd <= keeper::kHighestFd; ++fd)
    ::posix_spawn_file_actions_addclose(&actions, fd);
  ::posix_spawn_file_actions_addclose(&actions, keeper::kLockFd);
  for (const auto& [theirs, copy] : copies)
    ::posix_spawn_file_actions_adddup2(&actions, copy.get(), theirs);

  sigset_t all;
  ::sigfillset(&all);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &all);
  ::posix_spawnattr_setsigdefault(&attributes, &all);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  std::array<char*, 1> no_environment{};
  const int error = ::posix_spawn(&pid, program.c_str(), &actions, &attributes,
                                  keeper::pointers_to(arguments).data(), no_environment.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot start " + program);
  return pid;
}

}  // namespace

Children::Children(EventLoop& loop, const Layout& layout, int lock)
    : program_(layout.keeper()), lock_(lock), exits_(loop, SIGCHLD, [this] { reap(); }) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (siginfo_t any{}; ::waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) == 0) {
    for (const pid_t pid : ProcessTree().descendants_of(::getpid())) inherited_.insert(pid);
  }
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    original_open_files_ = std::exchange(files.rlim_cur, files.rlim_max);
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

Children::~Children() {
  for (const Time end = Clock::now() + std::chrono::seconds(3); Clock::now() < end;) {
    std::erase_if(keepers(), [](const auto& keeper) {
      return ::waitpid(keeper.first, nullptr, WNOHANG) != 0;
    });
    if (keepers().empty()) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

pid_t Children::start_with(const std::string& title, std::map<int, int> descriptors,
                           OnExit on_exit) {
  if (lock_ >= 0) descriptors[keeper::kLockFd] = lock_;
  std::vector<std::string> arguments{keeper::kName, title};
  const pid_t pid = spawn(program_, arguments, descriptors);
  keepers()[pid] = std::move(on_exit);
  return pid;
}

void Children::wake(pid_t id) {
  if (keepers().contains(id)) ::kill(id, SIGCONT);
}

void Children::reap() {
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    inherited_.erase(pid);
    const auto keeper = keepers().extract(pid);
    if (!keeper) continue;
    if (status != 0) kill_strays();
    if (keeper.mapped()) keeper.mapped()(status);
  }
}

void Children::kill_strays() {
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    const ProcessTree tree;
    bool found = false;
    for (const pid_t child : tree.children_of(::getpid())) {
      if (keepers().contains(child) || inherited_.contains(child)) continue;
      found = true;
      ::kill(child, SIGKILL);
      for (const pid_t pid : tree.descendants_of(child)) ::kill(pid, SIGKILL);
    }
    if (!found) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace ddpd
