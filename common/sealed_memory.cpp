#include "common/sealed_memory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace ddpd {

SealedMemory::SealedMemory(const char* name, size_t size) : size_(size) {
  const std::string what = "cannot make memory to share with a worker";
  fd_.reset(checked(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), what));
  checked(::ftruncate(fd(), static_cast<off_t>(size)), what);
  checked(::fcntl(fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), what);
  data_ = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd(), 0);
  checked(data_ == MAP_FAILED ? -1 : 0, what);
}

SealedMemory::~SealedMemory() { ::munmap(data_, size_); }

std::string SealedMemory::address(int inherited_fd) const {
  struct stat file{};
  checked(::fstat(fd(), &file), "fstat");
  return fmt::format("{}:{}:/proc/{}/fd/{}", inherited_fd, file.st_ino, ::getpid(), fd());
}

}  // namespace ddpd
