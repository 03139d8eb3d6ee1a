#include "daemon/control/server.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "daemon/control/socket.hpp"

namespace ddpd::control {
namespace {

constexpr size_t kMostClients = 64;
constexpr std::chrono::seconds kClientPatience{5};  // for its request, and again to take the reply
constexpr int kUsageExitCode = 2;

}  // namespace

struct Server::Client {
  enum class Stage { kAsking, kWaiting, kTaking };

  UniqueFd socket;
  Watch watch;
  Timer deadline;
  Stage stage = Stage::kAsking;
  std::string buffer;
  size_t sent = 0;
};

Server::Server(Services& services, JobDirectory& metrics, std::filesystem::path path,
               Handler handler)
    : services_(services),
      metrics_(metrics),
      path_(std::move(path)),
      handler_(std::move(handler)),
      listener_(listen_at(path_)),
      arrivals_(services.loop, listener_.get(), [this] { accept(); }),
      resume_(services.loop, [this] { arrivals_.wait_for(Watch::kReading); }) {
  services_.janitor.add(path_);
  metrics_.update([](DaemonFacts& facts) {
    for (const char* reason : {"busy", "malformed", "not_owner", "too_large", "too_slow"})
      facts.refused_requests[reason] = 0;
  });
}

Server::~Server() {
  ::unlink(path_.c_str());
  services_.janitor.drop(path_);
}

void Server::accept() {
  const int fd = ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (fd < 0) {
    // With no descriptor left, the listener would stay readable, and the loop would spin.
    arrivals_.wait_for(Watch::kNothing);
    resume_.once(std::chrono::milliseconds(100));
    return;
  }
  const bool is_owner = peer_of(fd) == ::geteuid() || peer_of(fd) == 0;
  const bool has_room = is_owner && make_room();
  const uint64_t number = ++accepted_;
  clients_[number] = std::make_unique<Client>(
      UniqueFd(fd),
      Watch(services_.loop, fd,
            [this, number] {
              clients_.at(number)->stage == Client::Stage::kAsking ? receive(number)
                                                                   : send_rest(number);
            }),
      Timer(services_.loop,
            [this, number] { turn_away(number, "too_slow", "the client took more than 5 s"); }));
  clients_[number]->deadline.once(kClientPatience);
  if (!is_owner) {
    turn_away(number, "not_owner", "only the user who runs this daemon may use it");
  } else if (!has_room) {
    turn_away(number, "busy", "too many requests are waiting for their answers");
  }
}

// Idle clients must not lock out one who has something to say.
bool Server::make_room() {
  if (clients_.size() < kMostClients) return true;
  // Nothing watches those who wait for an answer, and they may have given up.
  std::erase_if(clients_, [](const auto& client) {
    pollfd state{client.second->socket.get(), 0, 0};
    return client.second->stage == Client::Stage::kWaiting && ::poll(&state, 1, 0) > 0;
  });
  if (clients_.size() < kMostClients) return true;
  const auto idle = std::ranges::find_if(
      clients_, [](const auto& client) { return client.second->stage != Client::Stage::kWaiting; });
  if (idle == clients_.end()) return false;
  turn_away(idle->first, "too_slow", "the client was idle, and another needed its place");
  return true;
}

void Server::receive(uint64_t number) {
  Client& client = *clients_.at(number);
  std::array<char, 65536> chunk;
  const ssize_t size = ::recv(client.socket.get(), chunk.data(), chunk.size(), 0);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (size < 0 || (size == 0 && client.buffer.empty())) {
    clients_.erase(number);
    return;
  }
  const std::string_view news(chunk.data(), size);
  const size_t end = news.find('\n');
  client.buffer += news.substr(0, end);
  if (client.buffer.size() > kMostRequestBytes) {
    turn_away(number, "too_large", "the request is larger than 4 MiB");
  } else if (size == 0 || end != std::string_view::npos) {
    client.stage = Client::Stage::kWaiting;
    client.watch.wait_for(Watch::kNothing);
    client.deadline.cancel();
    dispatch(number, std::exchange(client.buffer, {}));
  }
}

void Server::dispatch(uint64_t number, std::string_view text) {
  const Reply reply{[self = std::weak_ptr(self_), number](const Json& json) {
    if (const auto server = self.lock()) (*server)->answer(number, json);
  }};
  try {
    handler_(Request::parse(text), reply);
  } catch (const Json::exception& error) {
    turn_away(number, "malformed",
              "the request is malformed: " + printable(std::string(error.what()).substr(0, 300)));
  } catch (const UsageError& error) {
    reply.refuse(error.what(), kUsageExitCode);
  } catch (const std::exception& error) {
    reply.refuse(error.what());
  }
}

void Server::answer(uint64_t number, const Json& reply) {
  if (!clients_.contains(number) || clients_[number]->stage != Client::Stage::kWaiting) return;
  Client& client = *clients_[number];
  client.stage = Client::Stage::kTaking;
  client.buffer = dump(reply);
  client.deadline.once(kClientPatience);
  client.watch.wait_for(Watch::kWriting);
  send_rest(number);
}

void Server::send_rest(uint64_t number) {
  Client& client = *clients_.at(number);
  const std::string_view rest = std::string_view(client.buffer).substr(client.sent);
  const ssize_t size = ::send(client.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (size < 0 || std::cmp_equal(size, rest.size())) {
    clients_.erase(number);
  } else {
    client.sent += size;
  }
}

void Server::turn_away(uint64_t number, const char* reason, const std::string& why) {
  const auto client = clients_.extract(number);
  if (!client) return;
  metrics_.update([reason](DaemonFacts& facts) { ++facts.refused_requests[reason]; });
  if (client.mapped()->stage == Client::Stage::kTaking) return;
  const std::string text = dump({{"error", why}, {"exit_code", 1}});
  ::send(client.mapped()->socket.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

}  // namespace ddpd::control
