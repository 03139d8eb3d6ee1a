#pragma once

#include <string>

#include "common/unique_fd.hpp"

namespace ddpd {

/// A zeroed memfd that the daemon shares with workers. It is sealed against shrinking, which
/// would crash the daemon with SIGBUS.
class SealedMemory {
 public:
  /// Throws std::system_error.
  SealedMemory(const char* name, size_t size);
  SealedMemory(const SealedMemory&) = delete;
  SealedMemory& operator=(const SealedMemory&) = delete;
  ~SealedMemory();

  int fd() const { return fd_.get(); }
  void* data() const { return data_; }

  /// Returns the string from which map_inherited() finds this memory, in a worker that inherits
  /// fd() as `inherited_fd`.
  std::string address(int inherited_fd) const;

 private:
  UniqueFd fd_;
  size_t size_;
  void* data_;
};

}  // namespace ddpd
