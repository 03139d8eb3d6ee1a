#include "daemon/tasks/packet.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "common/digest.hpp"

namespace ddpd::tasks {
namespace {

constexpr size_t kMostDescriptors = 12;

struct Envelope {
  Packet packet;
  std::array<int32_t, kMostDescriptors> numbers;
};

struct Frame {
  Envelope envelope{};
  iovec data{&envelope, sizeof envelope};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

UniqueFd socket_of_step(const Site& site, const char* what,
                        int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("ddpd/{}/{:x}/{}", ::geteuid(), digest_of(site.step), site.node.value_or(0))
      .copy(&address.sun_path[1], sizeof address.sun_path - 1);
  UniqueFd socket(checked(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), what));
  checked(attach(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), what);
  return socket;
}

}  // namespace

UniqueFd listen_for_deputies(const Site& site) {
  constexpr const char* kWhat = "cannot listen for this node's other tasks";
  UniqueFd socket = socket_of_step(site, kWhat, ::bind);
  checked(::listen(socket.get(), SOMAXCONN), kWhat);
  return socket;
}

UniqueFd connect_to_first_task(const Site& site) {
  return socket_of_step(site, "cannot reach this node's first task", ::connect);
}

bool send_packet(int socket, Packet packet, const std::map<int, int>& descriptors) {
  Frame frame{.envelope = {packet}};
  std::array<int, kMostDescriptors> ours{};
  for (size_t i = 0; const auto& [theirs, fd] : descriptors) {
    frame.envelope.numbers.at(i) = theirs;
    ours[i++] = fd;
  }
  const size_t size = descriptors.size() * sizeof(int);
  cmsghdr* rights = CMSG_FIRSTHDR(&frame.header);
  *rights = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), ours.data(), size);
  frame.header.msg_controllen = size == 0 ? 0 : CMSG_SPACE(size);
  return ::sendmsg(socket, &frame.header, MSG_NOSIGNAL) == sizeof frame.envelope;
}

std::optional<Received> receive_packet(int socket) {
  Frame frame;
  ssize_t size = 0;
  // A reset says only that the peer left something unread.
  while ((size = ::recvmsg(socket, &frame.header, MSG_CMSG_CLOEXEC)) < 0 &&
         (errno == EINTR || errno == ECONNRESET)) {
  }
  if (size >= 0) errno = ENOTCONN;
  if (size != sizeof frame.envelope) return std::nullopt;
  Received received{frame.envelope.packet};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&frame.header)) {
    std::array<int, kMostDescriptors> ours{};
    const size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    std::memcpy(ours.data(), CMSG_DATA(rights), count * sizeof(int));
    for (size_t i = 0; i < count; ++i)
      received.descriptors[frame.envelope.numbers[i]].reset(ours[i]);
  }
  return received;
}

}  // namespace ddpd::tasks
