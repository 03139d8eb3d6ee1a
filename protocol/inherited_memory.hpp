#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

// A worker's side of SealedMemory. It needs only the C library.
namespace ddpd {

/// Returns a new descriptor for the memory at "<descriptor>:<inode>:<path>", which must have at
/// least that size, or -1. The path is used if a wrapper has closed the descriptor. The inode
/// detects a descriptor that now refers to another file.
inline int open_inherited(const char* address, size_t size) {
  char* rest = nullptr;
  const auto inherited = static_cast<int>(std::strtol(address, &rest, 10));
  if (*rest != ':') return -1;
  const ino_t inode = std::strtoull(rest + 1, &rest, 10);
  if (*rest != ':') return -1;

  const auto is_that_memory = [&](int fd) {
    struct stat file{};
    return ::fstat(fd, &file) == 0 && file.st_ino == inode &&
           std::cmp_greater_equal(file.st_size, size);
  };
  if (is_that_memory(inherited)) return ::fcntl(inherited, F_DUPFD_CLOEXEC, 0);
  const int reopened = ::open(rest + 1, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (reopened < 0 || is_that_memory(reopened)) return reopened;
  ::close(reopened);
  return -1;
}

/// Maps that memory for the life of the process, or returns null.
inline void* map_inherited(const char* address, size_t size) {
  const int fd = open_inherited(address, size);
  if (fd < 0) return nullptr;
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  ::close(fd);
  return memory == MAP_FAILED ? nullptr : memory;
}

}  // namespace ddpd
