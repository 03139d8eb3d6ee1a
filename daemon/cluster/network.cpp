#include "daemon/cluster/network.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "common/text.hpp"
#include "common/usage_error.hpp"

namespace ddpd {
namespace {

constexpr timeval kConnectPatience{.tv_sec = 3};

std::string numeric(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

using Lookup = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Lookup look_up(const Address& place, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          ::getaddrinfo(place.host.c_str(), std::to_string(place.port).c_str(), &hints, &found))
    throw std::runtime_error(
        fmt::format("cannot look up {}: {}", in_quotes(place.host), ::gai_strerror(error)));
  return {found, ::freeaddrinfo};
}

std::vector<std::string> addresses_of(const std::string& host) {
  std::vector<std::string> addresses;
  const Lookup found = look_up({host}, 0);
  for (const addrinfo* next = found.get(); next != nullptr; next = next->ai_next)
    addresses.push_back(numeric(next->ai_addr));
  return addresses;
}

// Null, with errno set, if `attach` has failed.
UniqueFd attached(const Address& place, int type, int (*attach)(int, const sockaddr*, socklen_t)) {
  const Lookup found = look_up(place, AI_NUMERICHOST);
  UniqueFd socket(::socket(found->ai_family, type | SOCK_CLOEXEC, 0));
  if (!socket) return socket;
  const int yes = 1;
  const int no = 0;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &kConnectPatience, sizeof kConnectPatience);
  ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
  if (attach(socket.get(), found->ai_addr, found->ai_addrlen) != 0) socket.reset();
  return socket;
}

bool is_ours(const std::string& address) {
  return static_cast<bool>(attached({address}, SOCK_STREAM, ::bind));
}

// On every interface, since node 0's name may be loopback here, and something else elsewhere.
bool try_to_listen(const Site& site, Approach& approach) {
  const bool is_private = is_loopback(site.host);
  approach.store.host = is_private && site.host != "localhost" ? site.host : "127.0.0.1";
  for (const int port : site.ports) {
    UniqueFd socket =
        attached({is_private ? approach.store.host : "::", port}, SOCK_STREAM, ::bind);
    if (!socket && !is_private && errno != EADDRINUSE)
      socket = attached({"0.0.0.0", port}, SOCK_STREAM, ::bind);
    if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) continue;
    approach.listening = std::move(socket);
    approach.store.port = port;
    return true;
  }
  return false;
}

std::string last_error() {
  return std::generic_category().message(errno == EINPROGRESS ? ETIMEDOUT : errno);
}

}  // namespace

Approach approach_store(const Site& site, const std::string& own_host, size_t candidate) {
  Approach approach;
  if (!own_host.empty()) {
    const std::vector<std::string> own = addresses_of(own_host);
    const auto found = std::ranges::find_if(own, is_ours);
    if (found == own.end())
      throw UsageError("rendezvous.local_address: " + in_quotes(own_host) +
                       " is not an address of this host");
    approach.own_address = *found;
  }
  if (site.node == 0) {
    if (try_to_listen(site, approach)) return approach;
    throw UsageError(
        fmt::format("node 0 cannot listen on port {}: {}; give rendezvous.endpoint another",
                    site.ports.front(), last_error()));
  }
  const std::vector<std::string> addresses = addresses_of(site.host);
  if (!site.node && std::ranges::any_of(addresses, is_ours) && try_to_listen(site, approach))
    return approach;

  std::string problem;
  for (size_t i = 0; i < site.ports.size(); ++i) {
    approach.candidate = (candidate + i) % site.ports.size();
    for (const std::string& address : addresses) {
      approach.store = {address, site.ports[approach.candidate]};
      if (attached(approach.store, SOCK_STREAM, ::connect)) return approach;
      if (const std::string error = last_error(); problem.empty())
        problem = fmt::format("cannot connect to {}: {}", approach.store.text(), error);
    }
  }
  throw std::runtime_error(problem);
}

void require_own_endpoint(const Address& master) {
  const auto& [host, port] = master;
  try {
    if (host != kLoopback && std::ranges::none_of(addresses_of(host), is_ours))
      throw std::runtime_error(
          in_quotes(host) +
          " is not this host, and the job has only one node; set nodes, or --nnodes");
    if (port != 0 && !attached({"0.0.0.0", port}, SOCK_STREAM, ::bind))
      throw std::runtime_error(fmt::format(
          "cannot listen on port {}: {}; leave it out to get a free one", port, last_error()));
  } catch (const std::runtime_error& error) {
    throw UsageError(std::string("rendezvous.endpoint: ") + error.what());
  }
}

// Connecting a datagram socket sends nothing.
std::string address_towards(const std::string& peer) {
  try {
    const UniqueFd socket = attached({peer, 9}, SOCK_DGRAM, ::connect);
    sockaddr_storage own{};
    socklen_t size = sizeof own;
    auto* address = reinterpret_cast<sockaddr*>(&own);
    return socket && ::getsockname(socket.get(), address, &size) == 0 ? numeric(address) : "";
  } catch (const std::runtime_error&) {
    return "";  // it is no address
  }
}

std::string interface_with(const std::string& address) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  for (; list != nullptr; list = list->ifa_next) {
    const int family = list->ifa_addr != nullptr ? list->ifa_addr->sa_family : AF_UNSPEC;
    if ((family == AF_INET || family == AF_INET6) && numeric(list->ifa_addr) == address)
      return list->ifa_name;
  }
  return "";
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

}  // namespace ddpd
