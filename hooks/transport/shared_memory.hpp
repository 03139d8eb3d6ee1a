#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

#include "common/unique_fd.hpp"

namespace ddpd {

/// Equal for processes that may share memory. Containers on one kernel are different hosts: their
/// traffic is meant to cross their network.
uint64_t host_identity();

/// Memory that processes of one user share. It has no name in any file system, so it takes no room
/// in /dev/shm and is gone with its last user.
class SharedMemory {
 public:
  /// How another process finds it, while its maker lives.
  struct Ticket {
    int32_t pid = 0;
    int32_t fd = -1;
    uint64_t inode = 0;
  };

  /// Both throw std::system_error. New memory is zeroed.
  explicit SharedMemory(size_t size);
  explicit SharedMemory(const Ticket& ticket);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  Ticket ticket() const { return ticket_; }
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  void map();

  UniqueFd fd_;
  Ticket ticket_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace ddpd
