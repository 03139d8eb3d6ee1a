// A parameter server: see protocol.hpp. It serves until the daemon kills it. A rank that goes away
// ends its model's sums, but not the server, which must not look like the cause.
#include <netdb.h>
#include <sys/socket.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <csignal>

#include "common/unique_fd.hpp"
#include "hooks/compat/transfers.hpp"
#include "hooks/server/table.hpp"
#include "metrics/meter/abi.h"
#include "metrics/record/abi.h"
#include "metrics/record/region.hpp"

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
    greet();
    for (Request request{}; receive_request(request);) {
      const std::shared_ptr<Round> round = table_.join(caller_, request);
      if (request.is_sparse) {
        serve_rows(*round, request);
      } else if (request.has_parcel()) {
        serve_dense_parcel(*round, request);
      } else {
        serve_dense(*round, request);
      }
    }
  }

 private:
  void receive(Bytes bytes) {
    Transfers transfer;
    transfer.receive(*group_, kClient, bytes);
    transfer.wait(kForever);
  }

  void send(std::initializer_list<ConstBytes> messages) {
    Transfers transfers;
    for (const ConstBytes message : messages) transfers.send(*group_, kClient, message);
    transfers.wait(kForever);
  }

  void greet() {
    Parcels::Greeting greeting;
    receive(bytes_of(greeting));
    greeting = parcels_.can_open(greeting) ? parcels_.greeting() : Parcels::Greeting{};
    send({bytes_of(greeting)});
  }

  bool receive_request(Request& request) {
    try {
      receive(bytes_of(request));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  // Adds each piece as `arrived` gives it, and hands the sums to `summed` in order, as early as can
  // be.
  void add_pieces(Round& round, const Request& request, const auto& arrived, const auto& summed) {
    size_t handed = 0;
    for (size_t i = 0; i < round.pieces(); ++i) {
      round.add(caller_.rank, i, {arrived(i), request.scale});
      while (handed <= i && round.is_done(handed)) summed(handed++);
    }
    for (; handed < round.pieces(); ++handed) {
      round.wait(handed);
      summed(handed);
    }
  }

  void serve_dense_parcel(Round& round, const Request& request) {
    const ConstBytes gradient =
        parcels_.open(request.parcel, request.count * size_of(request.type));
    const Bytes sum = parcels_.reserve(gradient.size());
    add_pieces(
        round, request, [&](size_t i) { return &gradient[i * kPieceBytes]; },
        [&](size_t i) { copy_bytes(round.piece_of(sum, i), round.dense_result(i)); });
    Reply reply{.parcel = parcels_.ticket()};
    send({bytes_of(reply)});
  }

  void serve_dense(Round& round, const Request& request) {
    const Bytes gradient = payload_.take(request.count * size_of(request.type));
    Transfers incoming;
    Transfers outgoing;
    for (size_t i = 0; i < round.pieces(); ++i)
      incoming.receive(*group_, kClient, round.piece_of(gradient, i));
    add_pieces(
        round, request,
        [&](size_t i) {
          incoming.wait_for_oldest(kForever);
          return &gradient[i * kPieceBytes];
        },
        [&](size_t i) { outgoing.send(*group_, kClient, round.dense_result(i)); });
    outgoing.wait(kForever);
  }

  void serve_rows(Round& round, const Request& request) {
    const RowShape shape{request.type, request.width};
    const size_t size = PackedRows::size_for(request.count, shape);
    const Bytes received = payload_.take(request.has_parcel() ? 0 : size);
    receive(received);
    round.add(
        caller_.rank,
        PackedRows::view_of(request.has_parcel() ? parcels_.open(request.parcel, size) : received,
                            request.count));
    round.wait(0);
    const PackedRows& sum = round.sparse_result();
    Reply reply{.count = sum.count()};
    if (request.has_parcel()) reply.parcel = parcels_.pack(sum.bytes());
    send({bytes_of(reply), request.has_parcel() ? Bytes() : sum.bytes()});
  }

  Scratch payload_;
  Parcels parcels_;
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
  const addrinfo numeric{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &numeric, &found) != 0)
    throw std::runtime_error(what);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, ::freeaddrinfo);
  const int socket = checked(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), what);
  const int yes = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  checked(::bind(socket, address->ai_addr, address->ai_addrlen), what);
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

  ddpd_watch();
  ddpd_note_milestone(region::kServing);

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
  std::signal(SIGPIPE, SIG_IGN);
  try {
    ddpd::rpc::serve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ddpd: the parameter server failed: %s\n", error.what());
    std::_Exit(1);
  }
}
