#pragma once

#include "comm/transport/scattered_bytes.hpp"
#include "comm/transport/shm_channel.hpp"

namespace ddpd {

/// Sums values × scale over the ranks of a host, in place. The ranks' values may be cut into
/// different parts.
struct ShmSum {
  enum class Receivers : uint8_t { kAll, kFirstRank };

  DType type;
  ScatteredBytes values;
  double scale;
  const Inspect& inspect;
  Receivers receivers;  // the other ranks are left with meaningless values
  std::chrono::milliseconds timeout;

  /// Sums the bytes from offset `begin` up to `end`. `terms` is room for one for each rank.
  void run(ShmChannel& channel, size_t begin, size_t end, std::span<Term> terms) const;
};

}  // namespace ddpd
