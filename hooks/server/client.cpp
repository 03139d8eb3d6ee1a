#include "hooks/server/client.hpp"

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "hooks/channel/gloo_transport.hpp"

namespace ddpd {
namespace {

constexpr size_t kSmallestShard = 64 << 10;  // below this, a message costs more than its bytes

}  // namespace

ServerClient::ServerClient(const std::string& model, int rank, int ranks, GlooDevices devices,
                           std::chrono::milliseconds timeout)
    : caller_{.rank = rank, .ranks = ranks, .job_rank = rank},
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
  std::vector<rpc::Request> requests(shards);
  Transfers transfers;
  for (size_t i = 0; i < shards; ++i) {
    c10d::ProcessGroupGloo& server = *connections_[next_server_++ % mode.servers];
    const size_t first = count * i / shards;
    requests[i] = {.count = (count * (i + 1) / shards) - first,
                   .scale = scale,
                   .type = type,
                   .on_arrival = mode.on_arrival};
    transfers.send(server, rpc::kServer, bytes_of(requests[i]));
    // A piece's sum can only come after the piece has gone, so it may land in the same memory.
    for (Bytes rest = data.subspan(first * width, requests[i].count * width); !rest.empty();) {
      const Bytes piece = rest.first(std::min(rest.size(), rpc::kPieceBytes));
      transfers.receive(server, rpc::kServer, piece);
      transfers.send(server, rpc::kServer, piece);
      rest = rest.subspan(piece.size());
    }
  }
  transfers.wait(timeout_);
}

ServerClient::SummedRows ServerClient::sum_rows(Mode mode, const Rows& rows, RowShape shape) {
  connect(mode.servers);
  shards_.resize(mode.servers);
  replies_.resize(mode.servers);
  merger_.shard(rows, shape, shards_);

  std::vector<rpc::Request> requests(mode.servers);
  std::vector<uint64_t> counts(mode.servers);
  size_t sent_bytes = 0;
  Transfers transfers;
  for (size_t i = 0; i < mode.servers; ++i) {
    requests[i] = {.count = shards_[i].count(),
                   .width = shape.width,
                   .type = shape.type,
                   .is_sparse = true,
                   .on_arrival = mode.on_arrival};
    transfers.receive(*connections_[i], rpc::kServer, bytes_of(counts[i]));
    transfers.send(*connections_[i], rpc::kServer, bytes_of(requests[i]));
    transfers.send(*connections_[i], rpc::kServer, shards_[i].bytes());
    sent_bytes += shards_[i].bytes().size();
  }
  transfers.wait(timeout_);

  std::vector<Rows> lists;
  for (size_t i = 0; i < mode.servers; ++i) {
    replies_[i].resize(counts[i], shape);
    transfers.receive(*connections_[i], rpc::kServer, replies_[i].bytes());
    lists.push_back(replies_[i].view());
  }
  transfers.wait(timeout_);
  return {merger_, merger_.plan(lists, shape), sent_bytes};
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
    connections_.push_back(
        compat::connect_gloo(store, key, rpc::kClient, 2, {devices_.front()}, timeout_));
  }
}

}  // namespace ddpd
