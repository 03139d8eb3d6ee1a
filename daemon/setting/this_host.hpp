#pragma once

#include <cstdint>
#include <string>

#include "common/address.hpp"

namespace ddpd {

std::string host_name();

/// `listening` with this host's name in place of a wildcard.
Address reachable(const Address& listening);

/// Kills by the kernel's out-of-memory killer in the daemon's cgroup so far; 0 if it does not say.
uint64_t out_of_memory_kills();

}  // namespace ddpd
