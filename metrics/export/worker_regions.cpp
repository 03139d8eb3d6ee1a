#include "metrics/export/worker_regions.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace ddpd {

WorkerRegions::WorkerRegions(int world_size) {
  own_region().world_size = world_size;
  own_region().magic = region::kMagic;
}

WorkerRegions::Spawned::Spawned(region::Region* mapped, int fd, size_t offset)
    : mapping_(mapped, [](region::Region* unused) { ::munmap(unused, sizeof(region::Region)); }),
      reader_(*mapped),
      fd_(fd),
      offset_(offset) {}

bool WorkerRegions::Spawned::is_up() const {
  struct flock lock{.l_type = F_WRLCK, .l_start = static_cast<off_t>(offset_), .l_len = 1};
  return ::fcntl(fd_, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

// Entries are claimed in order. One is read only once the file reaches to the end of its region,
// since a read beyond the file's end would raise SIGBUS.
std::map<int, WorkerRegions::Spawned>& WorkerRegions::spawned() {
  for (; entries_read_ < region::kMaxSpawnedRanks; ++entries_read_) {
    const int32_t rank_plus_one = own_region().spawned_ranks[entries_read_];
    const size_t offset = region::offset_of_spawned(entries_read_);
    struct stat file{};
    if (rank_plus_one <= 0 || ::fstat(memory_.fd(), &file) != 0 ||
        std::cmp_less(file.st_size, offset + sizeof(region::Region)))
      break;
    if (spawned_.contains(rank_plus_one - 1)) continue;
    void* mapped = ::mmap(nullptr, sizeof(region::Region), PROT_READ | PROT_WRITE, MAP_SHARED,
                          memory_.fd(), static_cast<off_t>(offset));
    if (mapped == MAP_FAILED) break;
    spawned_.try_emplace(rank_plus_one - 1, static_cast<region::Region*>(mapped), memory_.fd(),
                         offset);
  }
  return spawned_;
}

}  // namespace ddpd
