#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

// Blocking file I/O. Every function throws std::system_error.
namespace ddpd {

/// Both fail with EFBIG rather than read more than `limit` bytes.
std::string read_all(int fd, size_t limit, const std::string& what = "cannot read");
std::string read_file(const std::filesystem::path& path, size_t limit);

/// Also waits out a descriptor that another process has made non-blocking.
void write_all(int fd, std::string_view data);

/// Readers see the old content or the new, never a part.
void write_atomically(const std::filesystem::path& path, std::string_view data, mode_t mode = 0666);

/// The same, and on the disk when it returns, so that it outlasts a loss of power.
void write_durably(const std::filesystem::path& path, std::string_view data, mode_t mode);

/// Where write_atomically() builds `path`.
std::filesystem::path draft_of(const std::filesystem::path& path);

}  // namespace ddpd
