#include "daemon/launch/reserved_port.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

namespace ddpd {

ReservedPort::ReservedPort() {
  const std::string what = "cannot find a free port for the workers";
  socket_.reset(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), what));
  sockaddr_in address{.sin_family = AF_INET};
  socklen_t size = sizeof address;
  checked(::bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), size), what);
  checked(::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size), what);
  number_ = ntohs(address.sin_port);
  // Only now: with the option set, bind() may pick a port that another reservation holds.
  const int yes = 1;
  checked(::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes), what);
}

}  // namespace ddpd
