// A parameter server: see protocol.hpp. It serves until the daemon kills it. A rank that goes away
// ends its model's sums, but not the server, which must not look like the cause.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <csignal>

#include "common/unique_fd.hpp"
#include "hooks/channel/gloo_transport.hpp"
#include "hooks/server/table.hpp"

namespace ddpd::rpc {
namespace {

// Workers have the deadlines, since a server cannot tell an evaluation from a hang.
constexpr std::chrono::milliseconds kForever = std::chrono::years(10);
constexpr std::chrono::milliseconds kLongestStoreWait =
    std::chrono::days(20);  // poll() takes an int
constexpr std::chrono::milliseconds kConnectTimeout = std::chrono::minutes(5);

class Connection {
 public:
  Connection(GlooPtr group, const Caller& caller, Table& table)
      : group_(std::move(group)), caller_(caller), table_(table) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { table_.abandon(); }

  /// Returns when the rank hangs up between two buckets.
  void serve() {
    for (Request request{}; receive(request);) {
      const std::shared_ptr<Round> round = table_.join(caller_, request);
      if (request.is_sparse) {
        serve_rows(*round, request);
      } else {
        serve_dense(*round, request);
      }
    }
  }

 private:
  bool receive(Request& request) {
    try {
      Transfers transfer;
      transfer.receive(*group_, kClient, bytes_of(request));
      transfer.wait(kForever);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  void serve_dense(Round& round, const Request& request) {
    const Bytes gradient = dense_.take(request.count * size_of(request.type));
    Transfers incoming;
    Transfers outgoing;
    for (size_t i = 0; i < round.pieces(); ++i)
      incoming.receive(*group_, kClient, round.piece_of(gradient, i));
    size_t sent = 0;
    for (size_t i = 0; i < round.pieces(); ++i) {
      incoming.wait_for_oldest(kForever);
      round.add(caller_.rank, i, {round.piece_of(gradient, i).data(), request.scale});
      while (sent <= i && round.is_done(sent))
        outgoing.send(*group_, kClient, round.dense_result(sent++));
    }
    for (; sent < round.pieces(); ++sent) {
      round.wait(sent);
      outgoing.send(*group_, kClient, round.dense_result(sent));
    }
    outgoing.wait(kForever);
  }

  void serve_rows(Round& round, const Request& request) {
    rows_.resize(request.count, {request.type, request.width});
    Transfers transfers;
    transfers.receive(*group_, kClient, rows_.bytes());
    transfers.wait(kForever);
    round.add(caller_.rank, rows_.view());
    round.wait(0);
    uint64_t count = round.sparse_result().count();
    transfers.send(*group_, kClient, bytes_of(count));
    transfers.send(*group_, kClient, round.sparse_result().bytes());
    transfers.wait(kForever);
  }

  Scratch dense_;
  PackedRows rows_;
  GlooPtr group_;
  Caller caller_;
  Table& table_;
};

void answer(const StorePtr& store, const std::string& key, const GlooDevices& devices,
            const Caller& caller, const std::shared_ptr<Table>& table) {
  try {
    Connection(compat::connect_gloo(store, key, kServer, 2, devices, kConnectTimeout), caller,
               *table)
        .serve();
  } catch (const std::exception& error) {
    table->abandon();
    std::fprintf(stderr, "hung up on rank %d: %s\n", caller.job_rank, error.what());
  }
}

std::string required(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr)
    throw std::runtime_error(std::string(variable) + " is not set; `ddpd run` starts the servers");
  return value;
}

// The store would otherwise listen on every interface.
int listen_on(const std::string& host, uint16_t port) {
  const std::string what = c10::str("cannot listen on ", host, ":", port);
  const int socket = checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), what);
  const int yes = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  if (::inet_pton(AF_INET, host.c_str(), &address.sin_addr) != 1) throw std::runtime_error(what);
  checked(::bind(socket, reinterpret_cast<sockaddr*>(&address), sizeof address), what);
  return socket;
}

[[noreturn]] void serve() {
  const size_t index = std::stoul(required(kIndexVariable));
  const std::string host = required(kHostVariable);
  c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(std::stoi(required(kPortVariable))),
                                .isServer = index == 0,
                                .waitWorkers = false,
                                .timeout = kConnectTimeout};
  if (options.isServer) options.masterListenFd = listen_on(host, options.port);
  const StorePtr store = c10::make_intrusive<c10d::TCPStore>(host, options);
  const GlooDevices devices{compat::default_devices().front()};

  std::map<std::string, std::weak_ptr<Table>> tables;
  for (int64_t number = 1;;) {
    const std::string key = caller_key(index, number);
    try {
      store->wait({key}, kLongestStoreWait);
    } catch (const c10::DistStoreError&) {
      continue;  // timed out
    }
    ++number;
    const std::vector<uint8_t> raw = store->get(key);
    Caller caller{};
    std::memcpy(&caller, raw.data(), std::min(raw.size(), sizeof caller));
    if (raw.size() != sizeof caller || caller.rank < 0 || caller.rank >= caller.ranks) continue;

    std::erase_if(tables, [](const auto& entry) { return entry.second.expired(); });
    auto& known = tables[std::string(caller.model.begin(), caller.model.end())];
    std::shared_ptr<Table> table = known.lock();
    if (!table) known = table = std::make_shared<Table>(caller.ranks);
    std::thread(answer, store->clone(), key, devices, caller, table).detach();
  }
}

}  // namespace
}  // namespace ddpd::rpc

int main() {
  // A batch system may send its warnings to every process of a job.
  for (const int signal : {SIGUSR1, SIGUSR2, SIGPIPE}) std::signal(signal, SIG_IGN);
  try {
    ddpd::rpc::serve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ddpd: the parameter server failed: %s\n", error.what());
    std::_Exit(1);
  }
}
