#include "worker/bootstrap/store_host.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <thread>
#include <vector>

#include "common/signals.hpp"
#include "common/unique_fd.hpp"
#include "protocol/store_host.hpp"

namespace ddpd {
namespace {

// This is long enough for a wrapper to exit after its last command, and too short for a next Python
// command to import torch.
constexpr std::chrono::milliseconds kPollInterval{300};

pid_t worker = 0;  // the process that the keeper started: the owner, or a wrapper around it

std::vector<int> open_descriptors() {
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
    open.push_back(std::stoi(entry.path().filename()));
  return open;
}

// The sockets that listen on the port, or else those that were accepted there.
std::vector<int> sockets_at(int port, bool listening) {
  std::vector<int> sockets = open_descriptors();
  std::erase_if(sockets, [port, listening](int fd) {
    sockaddr_in6 address{};  // IPv4's port is at the same offset
    socklen_t size = sizeof address;
    int listens = 0;
    socklen_t flag_size = sizeof listens;
    return ::getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) != 0 ||
           ntohs(address.sin6_port) != port ||
           ::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_size) != 0 ||
           (listens != 0) != listening;
  });
  return sockets;
}

void exit_on_hangup(int host, int cancel) {
  std::array<pollfd, 2> ready{{{host, 0, 0}, {cancel, POLLIN, 0}}};
  TEMP_FAILURE_RETRY(::poll(ready.data(), ready.size(), -1));
  if ((ready[0].revents & POLLHUP) == 0) return;
  ::dprintf(STDERR_FILENO, "ddpd: error: the process that hosts the workers' store, %s, has died\n",
            kStoreHostName);
  ::_exit(1);
}

struct StoreHostWatch {
  explicit StoreHostWatch(int host) : thread(exit_on_hangup, host, cancel.get()) {}
  ~StoreHostWatch() { ::eventfd_write(cancel.get(), 1); }

  UniqueFd cancel{checked(::eventfd(0, EFD_CLOEXEC), "eventfd")};
  std::jthread thread;
};

}  // namespace
}  // namespace ddpd

void* ddpd_watch_store_host(int host) try {
  return new ddpd::StoreHostWatch(host);
} catch (const std::exception&) {  // no descriptor or thread is free, and c10d will say so
  return nullptr;
}

void ddpd_unwatch_store_host(void* watch) { delete static_cast<ddpd::StoreHostWatch*>(watch); }

void ddpd_become_store_host(int owner) {
  ddpd::worker = ::getsid(0);
  ::setsid();
  ::prctl(PR_SET_NAME, ddpd::kStoreHostName);
  for (const int signal : ddpd::kBatchSignals) std::signal(signal, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  // The script must not find it among its children, as when it waits for all of them.
  if (::fork() != 0) ::_exit(0);
  const int null = ::open("/dev/null", O_RDWR);
  for (const int fd : ddpd::open_descriptors()) {
    if (fd == owner || fd == null) continue;
    if (fd <= STDERR_FILENO) {
      ::dup2(null, fd);
    } else {
      ::close(fd);
    }
  }
}

void ddpd_keep_store(int owner, int port) {
  using namespace ddpd;
  for (char ignored = 0; ::read(owner, &ignored, 1) < 0 && errno == EINTR;) {
  }
  // Wait for the clients to leave. The store keeps one connection to itself.
  while (sockets_at(port, /*listening=*/false).size() > 1) {
    std::this_thread::sleep_for(kPollInterval);
    if (::kill(worker, 0) != 0) continue;
    // The worker is running another program, which may want the port for a new store. The listening
    // sockets are replaced and not closed, or the store's thread would poll a number that can be
    // reused.
    for (const int socket : sockets_at(port, /*listening=*/true)) ::dup2(::eventfd(0, 0), socket);
  }
  ::_exit(0);
}
