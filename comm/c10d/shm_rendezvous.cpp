#include "comm/c10d/shm_rendezvous.hpp"

namespace ddpd {
namespace {

// More threads than this do not get more out of a socket's memory.
constexpr size_t kMaxChannels = 8;

// Returns one of the ranks' problems, or an empty string if none has any. A rank's traffic with the
// store does not grow with the number of ranks.
std::string agree_on_problem(c10d::Store& store, const std::string& own, int ranks,
                             std::chrono::milliseconds timeout) {
  if (!own.empty()) store.set("problem", own);
  if (store.add("answers", 1) == ranks)
    store.set("verdict", store.check({"problem"}) ? store.get_to_str("problem") : "ok");
  store.wait({"verdict"}, timeout);
  const std::string verdict = store.get_to_str("verdict");
  return verdict == "ok" ? "" : verdict;
}

}  // namespace

ShmRendezvous share_memory(c10d::Store& store, const Topology& topology, int rank, int ranks,
                           std::chrono::milliseconds timeout) {
  const ShmTransport::Layout layout{
      .group_ranks = topology.host_ranks,
      .oversubscribed = topology.oversubscribed,
      .channels = topology.on_one_host() ? std::min(topology.threads, kMaxChannels) : 1};
  const size_t place = std::ranges::find(layout.group_ranks, rank) - layout.group_ranks.begin();
  ShmRendezvous result;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const std::system_error& error) {
      result.problem = c10::str("rank ", rank, " of the model's group ", error.what());
    }
  };

  // The host's first rank makes the memory, and keeps it open until all have answered.
  std::shared_ptr<SharedMemory> memory;
  ShmHandle handle;
  const auto raw = std::span(reinterpret_cast<uint8_t*>(&handle), sizeof handle);
  const std::string key = c10::str("memory/", layout.group_ranks.front());
  if (place == 0) {
    attempt([&] {
      memory = std::make_shared<SharedMemory>(layout.bytes());
      handle = memory->handle();
    });
    store.set(key, std::vector(raw.begin(), raw.end()));
  } else {
    store.wait({key}, timeout);
    std::ranges::copy(store.get(key), raw.begin());
    if (handle.fd >= 0) attempt([&] { memory = std::make_shared<SharedMemory>(handle); });
  }
  if (memory)
    attempt([&] { result.transport = std::make_unique<ShmTransport>(memory, place, layout); });

  result.problem = agree_on_problem(store, result.problem, ranks, timeout);
  if (!result.problem.empty()) result.transport.reset();
  return result;
}

}  // namespace ddpd
