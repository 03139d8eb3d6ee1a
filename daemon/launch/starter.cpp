#include "daemon/launch/starter.hpp"

#include <sys/socket.h>

#include "daemon/keeper/protocol.hpp"

namespace ddpd {

Starter::Keeper Starter::start(const std::string& title, std::map<int, int> descriptors,
                               OnExit on_exit) {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  descriptors[keeper::kControlFd] = theirs.get();
  return {start_with(title, std::move(descriptors), std::move(on_exit)), std::move(ours)};
}

}  // namespace ddpd
