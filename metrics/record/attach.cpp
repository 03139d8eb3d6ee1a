// Maps the daemon's region when the library is loaded, and writes the region's header.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "metrics/record/internal.hpp"
#include "metrics/record/series.hpp"

namespace ddpd::recorder {

region::Region* attached = nullptr;

namespace {

// The inode is checked because a wrapper may have given the descriptor's number to another file.
region::Region* map_region(int fd, ino_t inode) {
  struct stat file{};
  if (::fstat(fd, &file) != 0 || file.st_ino != inode || file.st_size != sizeof(region::Region)) {
    return nullptr;
  }
  void* memory = ::mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED) return nullptr;
  auto* mapped = static_cast<region::Region*>(memory);
  if (mapped->magic.load() == region::kMagic) return mapped;
  ::munmap(memory, file.st_size);
  return nullptr;
}

region::Region* find_region(const char* address) {
  char* rest = nullptr;
  const auto inherited = static_cast<int>(std::strtol(address, &rest, 10));
  if (*rest != ':') return nullptr;
  const ino_t inode = std::strtoull(rest + 1, &rest, 10);
  if (*rest != ':') return nullptr;
  if (region::Region* mapped = map_region(inherited, inode)) return mapped;

  const int reopened = ::open(rest + 1, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (reopened < 0) return nullptr;
  region::Region* mapped = map_region(reopened, inode);
  ::close(reopened);
  return mapped;
}

[[gnu::constructor]] void attach() {
  const char* address = std::getenv(region::kVariable);
  if (address == nullptr) return;
  attached = find_region(address);
  if (attached == nullptr) {
    ::dprintf(STDERR_FILENO,
              "ddpd: warning: this process records no metrics: the daemon's memory (%s=%s) is out "
              "of reach, or belongs to another version of ddpd\n",
              region::kVariable, address);
  }
}

}  // namespace
}  // namespace ddpd::recorder

using ddpd::recorder::attached;

int ddpd_attached() { return attached != nullptr ? 1 : 0; }

void ddpd_note_progress() {
  if (attached == nullptr) return;
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  attached->progress_unix_ns.store((now.tv_sec * 1'000'000'000) + now.tv_nsec,
                                   std::memory_order_relaxed);
}

void ddpd_note_failure() {
  if (attached != nullptr) attached->failed_monotonic_ns.store(ddpd::monotonic_ns());
}

void ddpd_note_milestone(uint32_t milestone) {
  if (attached == nullptr) return;
  attached->milestones.fetch_or(milestone);
  attached->failed_monotonic_ns.store(0);  // a wrapper has gone on after a command that failed
}
