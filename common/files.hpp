#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "common/duration.hpp"
#include "common/unique_fd.hpp"

// Blocking file I/O. A function throws std::system_error, unless it returns its failure.
namespace ddpd {

/// Both fail with EFBIG rather than read more than `limit` bytes.
std::string read_all(int fd, size_t limit, const std::string& what = "cannot read");
std::string read_file(const std::filesystem::path& path, size_t limit);

/// Also waits out a descriptor that another process has made non-blocking.
void write_all(int fd, std::string_view data);

/// Whether poll()'s `event` has come by the deadline.
bool becomes_ready(int fd, short event, Time deadline);

/// A file with no name that holds `data`, to be read from its start.
UniqueFd file_in_memory(const char* title, std::string_view data);

/// Makes the folder if it is not there.
std::error_code make_writable_folder(const std::filesystem::path& folder);

/// Readers see the old content or the new, never a part.
void write_atomically(const std::filesystem::path& path, std::string_view data, mode_t mode = 0666);

/// The same, and on the disk when it returns, so that it outlasts a loss of power.
void write_durably(const std::filesystem::path& path, std::string_view data, mode_t mode);

/// Where write_atomically() builds `path`.
std::filesystem::path draft_of(const std::filesystem::path& path);

}  // namespace ddpd
