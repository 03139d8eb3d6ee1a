#pragma once

#include <filesystem>
#include <vector>

#include "common/unique_fd.hpp"

// Where control sockets are, and who is at their other end.
namespace ddpd::control {

/// A name that nothing has, in the folder where clients look.
std::filesystem::path new_socket_path(bool is_service);

/// The sockets that this user's daemons may have; for root, also the system service's.
std::vector<std::filesystem::path> find_sockets();

/// Both give non-blocking sockets, take a path of any length, and throw std::system_error. Only
/// the owner can open the file. One that a dead daemon has left is replaced.
UniqueFd listen_at(const std::filesystem::path& path);
UniqueFd connect_to(const std::filesystem::path& path);

uid_t peer_of(int socket);

}  // namespace ddpd::control
