#pragma once

#include <cstddef>

// The memfd in which ddpd.keep() outlives a node's workers. Only its start concerns the daemon.
namespace ddpd::keep {

/// It begins with a byte for each attempt, by its number modulo this. The daemon sets it to 1 if
/// the guard has found that the attempt's replicas differ.
inline constexpr size_t kVerdictBytes = 65536;

/// Next comes the key with which ranks sign the state that they send to other nodes. It is derived
/// from the daemons' secret, and is all zeros unless the job is authenticated.
inline constexpr size_t kKeyBytes = 64;

}  // namespace ddpd::keep
