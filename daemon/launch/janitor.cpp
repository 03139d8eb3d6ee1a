#include "daemon/launch/janitor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/keeper/protocol.hpp"

namespace ddpd {
namespace {

constexpr int kPatienceMs = 2000;

// With none of our streams, since whoever reads them waits until every copy is closed.
Children::Keeper start(Children& children) {
  const UniqueFd null(checked(::open("/dev/null", O_RDWR | O_CLOEXEC), "cannot open /dev/null"));
  return children.start(std::string(keeper::kJanitorMode),
                        {{0, null.get()}, {1, null.get()}, {2, null.get()}}, nullptr);
}

}  // namespace

Janitor::Janitor(Children& children) : keeper_(start(children)) {}

Janitor::~Janitor() {
  ::shutdown(keeper_.control.get(), SHUT_WR);
  pollfd closed{keeper_.control.get(), POLLIN, 0};
  int ready = 0;
  while ((ready = ::poll(&closed, 1, kPatienceMs)) < 0 && errno == EINTR) {
  }
  if (ready > 0) ::waitpid(keeper_.id, nullptr, 0);
}

void Janitor::send(char action, const std::filesystem::path& file) const {
  const std::string message = action + absolute(file).string();
  ::send(keeper_.control.get(), message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace ddpd
