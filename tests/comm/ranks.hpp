#pragma once

#include <functional>
#include <latch>
#include <numeric>
#include <random>
#include <thread>

#include "comm/transport/shm_transport.hpp"

namespace ddpd {

inline std::vector<int> ranks_from(size_t first, size_t count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

/// Runs `body` on a thread for each rank. They share one mapping, so ThreadSanitizer sees the
/// protocol.
inline void on_ranks(size_t ranks, const std::function<void(ShmTransport&)>& body,
                     bool oversubscribed = false, size_t channels = 1) {
  const ShmTransport::Layout layout{ranks_from(0, ranks), oversubscribed, channels};
  const auto memory = std::make_shared<SharedMemory>(layout.bytes());
  std::latch constructed(static_cast<ptrdiff_t>(ranks));
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      ShmTransport transport(memory, rank, layout);
      transport.set_timeout(std::chrono::minutes(1));
      constructed.arrive_and_wait();
      body(transport);
    });
  }
}

inline std::vector<float> random_floats(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> draw(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = draw(random);
  return values;
}

}  // namespace ddpd
