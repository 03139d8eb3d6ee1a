#include "hooks/server/client.hpp"

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "hooks/compat/transfers.hpp"

namespace ddpd {
namespace {

constexpr size_t kSmallestShard = 64 << 10;  // below this, a message costs more than its bytes

}  // namespace

ServerClient::ServerClient(const std::string& model, int rank, int ranks, bool on_one_host,
                           GlooDevices devices, std::chrono::milliseconds timeout)
    : caller_{.rank = rank, .ranks = ranks, .job_rank = rank},
      on_one_host_(on_one_host),
      devices_(std::move(devices)),
      timeout_(timeout) {
  model.copy(caller_.model.data(), caller_.model.size() - 1);
  if (const char* job_rank = std::getenv("RANK")) caller_.job_rank = std::stoi(job_rank);
}

void ServerClient::sum(Mode mode, Scalar type, Bytes data, double scale) {
  connect(mode.servers);
  const size_t width = size_of(type);
  const size_t count = data.size() / width;
  const size_t shards = std::clamp<size_t>(data.size() / kSmallestShard, 1, mode.servers);
  const size_t most = on_one_host_ && mode.route != Route::kProcessGroup
                          ? rpc::kMostLocalRequestBytes
                          : rpc::kMostRequestBytes;
  const size_t turns = std::max<size_t>(1, (data.size() + (shards * most) - 1) / (shards * most));
  std::vector<std::pair<Connection*, Bytes>> parts(shards);
  for (size_t turn = 0; turn < turns; ++turn) {
    for (size_t i = 0; i < shards; ++i) {
      const size_t first = count * ((turn * shards) + i) / (turns * shards);
      const size_t end = count * ((turn * shards) + i + 1) / (turns * shards);
      parts[i] = {&connections_[(next_server_ + i) % mode.servers],
                  data.subspan(first * width, (end - first) * width)};
      parts[i].first->request = {.count = end - first,
                                 .scale = scale,
                                 .type = type,
                                 .on_arrival = mode.on_arrival,
                                 .continues = turn > 0,
                                 .has_more = turn + 1 < turns};
    }
    sum_parts(mode.route, parts);
  }
  next_server_ += shards;
}

void ServerClient::sum_parts(Route route, std::span<const std::pair<Connection*, Bytes>> parts) {
  Transfers transfers;
  for (auto [server, rest] : parts) {
    if (shares_memory(*server, route)) {
      server->request.parcel = server->parcels.pack(std::exchange(rest, {}));
      transfers.receive(*server->group, rpc::kServer, bytes_of(server->reply));
    }
    transfers.send(*server->group, rpc::kServer, bytes_of(server->request));
    // A piece's sum can only come after the piece has gone, so it may land in the same memory.
    while (!rest.empty()) {
      const Bytes piece = rest.first(std::min(rest.size(), rpc::kPieceBytes));
      transfers.receive(*server->group, rpc::kServer, piece);
      transfers.send(*server->group, rpc::kServer, piece);
      rest = rest.subspan(piece.size());
    }
  }
  transfers.wait(timeout_);
  for (const auto& [server, part] : parts) {
    if (server->request.has_parcel())
      copy_bytes(part, server->parcels.open(server->reply.parcel, part.size()));
  }
}

ServerClient::SummedRows ServerClient::sum_rows(Mode mode, const Rows& rows, RowShape shape) {
  connect(mode.servers);
  shards_.resize(mode.servers);
  merger_.shard(rows, shape, shards_);

  size_t sent_bytes = 0;
  Transfers transfers;
  for (size_t i = 0; i < mode.servers; ++i) {
    Connection& server = connections_[i];
    Bytes payload = shards_[i].bytes();
    sent_bytes += payload.size();
    server.request = {.count = shards_[i].count(),
                      .width = shape.width,
                      .type = shape.type,
                      .is_sparse = true,
                      .on_arrival = mode.on_arrival};
    if (shares_memory(server, mode.route))
      server.request.parcel = server.parcels.pack(std::exchange(payload, {}));
    transfers.receive(*server.group, rpc::kServer, bytes_of(server.reply));
    transfers.send(*server.group, rpc::kServer, bytes_of(server.request));
    transfers.send(*server.group, rpc::kServer, payload);
  }
  transfers.wait(timeout_);

  std::vector<Rows> lists;
  for (size_t i = 0; i < mode.servers; ++i) {
    Connection& server = connections_[i];
    const size_t size = PackedRows::size_for(server.reply.count, shape);
    const bool in_parcel = server.request.has_parcel();
    const Bytes received = server.received.take(in_parcel ? 0 : size);
    transfers.receive(*server.group, rpc::kServer, received);
    lists.push_back(PackedRows::view_of(
        in_parcel ? server.parcels.open(server.reply.parcel, size) : received, server.reply.count));
  }
  transfers.wait(timeout_);
  return {merger_, merger_.plan(lists, shape), sent_bytes};
}

bool ServerClient::shares_memory(const Connection& server, Route route) {
  TORCH_CHECK(route != Route::kShm || server.can_share,
              "ddpd: transport is shm, but this rank cannot share memory with a parameter server");
  return route != Route::kProcessGroup && server.can_share;
}

void ServerClient::greet(Connection& server) const {
  rpc::Parcels::Greeting ours = server.parcels.greeting();
  rpc::Parcels::Greeting theirs;
  Transfers transfers;
  transfers.receive(*server.group, rpc::kServer, bytes_of(theirs));
  transfers.send(*server.group, rpc::kServer, bytes_of(ours));
  transfers.wait(timeout_);
  server.can_share = server.parcels.can_open(theirs);
}

void ServerClient::connect(size_t servers) {
  if (connections_.size() >= servers) return;
  const char* host = std::getenv(rpc::kHostVariable);
  const char* port = std::getenv(rpc::kPortVariable);
  TORCH_CHECK(host != nullptr && port != nullptr,
              "ddpd: this hook needs the parameter servers that `ddpd run` starts");
  const StorePtr store = c10::make_intrusive<c10d::TCPStore>(
      host, c10d::TCPStoreOptions{.port = static_cast<uint16_t>(std::stoi(port)),
                                  .waitWorkers = false,
                                  .timeout = timeout_});

  const auto* raw = reinterpret_cast<const uint8_t*>(&caller_);
  while (connections_.size() < servers) {
    const size_t server = connections_.size();
    const std::string key = rpc::caller_key(server, store->add(rpc::counter_key(server), 1));
    store->set(key, std::vector(raw, raw + sizeof caller_));
    greet(connections_.emplace_back(
        compat::connect_gloo(store, key, rpc::kClient, 2, {devices_.front()}, timeout_)));
  }
}

}  // namespace ddpd
