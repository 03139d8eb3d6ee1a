#pragma once

#include <map>
#include <optional>

#include "common/unique_fd.hpp"
#include "daemon/cluster/site.hpp"

// Where SLURM starts one task for each worker, the node's first task runs the job for all of them.
// The others are its deputies: each starts the keepers of its own worker, which so stays in that
// task's cgroup, CPU binding and environment. They talk over a socket in the abstract namespace,
// which leaves no file behind, and only with their own user.
namespace ddpd::tasks {

struct Packet {
  enum class Kind : int32_t {
    kHello,       // descriptor 0 is a file with an Introduction
    kStart,       // a keeper, with `id` and the descriptors
    kWake,        // that keeper
    kKeeperExit,  // `value` is its wait status
    kStop,        // the deputy has got signal `value`
    kEnd,         // of the job, with exit code `value`
  };

  Kind kind;
  int32_t id = 0;
  int32_t value = 0;
};

struct Received {
  Packet packet;
  std::map<int, UniqueFd> descriptors;
};

/// Both throw std::system_error.
UniqueFd listen_for_deputies(const Site& site);
UniqueFd connect_to_first_task(const Site& site);

/// `descriptors` maps the receiver's numbers to ours. Returns whether it was sent.
bool send_packet(int socket, Packet packet, const std::map<int, int>& descriptors = {});

/// None, with errno set, if there is none: EAGAIN while the socket is still open.
std::optional<Received> receive_packet(int socket);

}  // namespace ddpd::tasks
