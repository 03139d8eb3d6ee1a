// Gives a rank that the script has started itself its own region: see region::offset_of_spawned().
#include <cerrno>
#include <cstdio>

#include "metrics/record/abi.h"
#include "metrics/record/internal.hpp"
#include "protocol/inherited_memory.hpp"
#include "protocol/job_variable.hpp"

namespace ddpd::recorder {
namespace {

using region::Region;

// Returns the entry of `rank`, which it shares with earlier processes that had this rank.
size_t claim_entry(Region& workers, int rank) {
  size_t entry = 0;
  for (; entry < workers.spawned_ranks.size(); ++entry) {
    int32_t seen = 0;
    if (workers.spawned_ranks[entry].compare_exchange_strong(seen, rank + 1) || seen == rank + 1)
      break;
  }
  return entry;
}

// The new memory takes the old one's address, so that pointers to its Progress stay valid.
bool replace_region(int flags, int fd, off_t offset) {
  return ::mmap(attached, sizeof(Region), PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, offset) !=
         MAP_FAILED;
}

// Returns why it has failed, or null.
const char* move_to_own_region(int rank) {
  // It stays open, since closing any descriptor of a file releases the process's locks on it.
  const int fd =
      open_inherited(job_variable(variable::kRegion).value_or("").c_str(), sizeof(Region));
  struct flock lock{.l_type = F_UNLCK};
  if (fd < 0 || ::fcntl(fd, F_SETLK, &lock) != 0 || !replace_region(MAP_SHARED, fd, 0))
    return "the daemon's memory is out of reach";
  const size_t entry = claim_entry(*attached, rank);
  if (entry == region::kMaxSpawnedRanks) return "its worker has started too many ranks";
  const auto offset = static_cast<off_t>(region::offset_of_spawned(entry));
  // The seal refuses this with EPERM if another rank has made the file longer.
  if (::ftruncate(fd, offset + static_cast<off_t>(sizeof(Region))) != 0 && errno != EPERM)
    return "the daemon's memory cannot grow";
  lock = {.l_type = F_RDLCK, .l_start = offset, .l_len = 1};
  if (::fcntl(fd, F_SETLK, &lock) != 0 || !replace_region(MAP_SHARED, fd, offset))
    return "its memory cannot be mapped";
  return nullptr;
}

}  // namespace
}  // namespace ddpd::recorder

using ddpd::recorder::attached;

int ddpd_job_world_size() { return attached != nullptr ? attached->world_size.load() : 0; }

void ddpd_become_spawned_rank(int rank) {
  if (attached == nullptr) return;
  const int world_size = attached->world_size;
  const uint32_t milestones = attached->milestones;
  if (const char* reason = ddpd::recorder::move_to_own_region(rank)) {
    ::dprintf(STDERR_FILENO, "ddpd: warning: rank %d records no metrics: %s\n", rank, reason);
    ddpd::recorder::replace_region(MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  attached->world_size = world_size;
  ddpd_note_milestone(milestones);
}
