#include "daemon/service/state_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <thread>

#include "common/duration.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"

namespace ddpd {
namespace {

namespace fs = std::filesystem;

bool lock_within(const UniqueFd& file, Duration patience) {
  for (const Time end = Clock::now() + patience; ::flock(file.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) throw std::system_error(errno, std::generic_category());
    if (Clock::now() >= end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

}  // namespace

StateLock::StateLock(const fs::path& state_dir) {
  const std::string name = "state_dir " + in_quotes(state_dir.string());
  try {
    if (create_directories(state_dir / kEntriesFolder))
      permissions(state_dir / kEntriesFolder, fs::perms::owner_all);
    for (const auto& [lock, file] :
         {std::pair{&daemon, "daemon.lock"}, {&processes, "processes.lock"}})
      lock->reset(
          checked(::open((state_dir / file).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), "open"));
    if (!lock_within(daemon, std::chrono::seconds(1)))
      throw UsageError(name + " is in use by another `ddpd serve`");
    if (!lock_within(processes, std::chrono::seconds(30)))
      std::fputs(
          "ddpd: warning: processes of the last service have not ended within 30 s; going on\n",
          stderr);
  } catch (const std::system_error& error) {
    throw UsageError(name + " cannot be used: " + error.code().message());
  }
}

}  // namespace ddpd
