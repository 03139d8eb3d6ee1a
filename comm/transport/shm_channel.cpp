#include "comm/transport/shm_channel.hpp"

#include <algorithm>

namespace ddpd {
namespace {

// Small enough that a chunk is still in the core's own cache when its result comes back.
constexpr size_t kSlotBytes = 256 << 10;
constexpr size_t kOversubscribedSlotBytes = 2 << 20;
constexpr size_t kMinPieceBytes = 4 << 10;

// A waiter spins for about as long as a few rounds take. A later peer is busy with other work.
constexpr std::chrono::microseconds kSpin{200};

size_t piece_bytes_for(size_t ranks, bool oversubscribed) {
  const size_t share = (oversubscribed ? kOversubscribedSlotBytes : kSlotBytes) / ranks;
  return std::max(kMinPieceBytes, share / ShmChannel::kAlignment * ShmChannel::kAlignment);
}

}  // namespace

struct alignas(ShmChannel::kAlignment) ShmChannel::Header {
  uint64_t signature;
  bool has_more;
};

size_t ShmChannel::bytes_for(size_t ranks, bool oversubscribed) {
  return Barrier::bytes_for(ranks) +
         (2 * ranks * (sizeof(Header) + (ranks * piece_bytes_for(ranks, oversubscribed))));
}

ShmChannel::ShmChannel(std::byte* memory, size_t rank, std::vector<int> group_ranks,
                       bool oversubscribed)
    : rank_(rank),
      group_ranks_(std::move(group_ranks)),
      barrier_(memory, rank, group_ranks_, oversubscribed ? std::chrono::microseconds(0) : kSpin),
      slots_(memory + Barrier::bytes_for(size())),
      piece_bytes_(piece_bytes_for(size(), oversubscribed)) {}

ShmChannel::Header& ShmChannel::header(size_t rank, uint64_t rounds_ago) const {
  const size_t index = (2 * rank) + ((round_ - rounds_ago) % 2);
  return *reinterpret_cast<Header*>(slots_ + (index * (sizeof(Header) + slot_bytes())));
}

std::byte* ShmChannel::slot(size_t rank, uint64_t rounds_ago) const {
  return reinterpret_cast<std::byte*>(&header(rank, rounds_ago) + 1);
}

bool ShmChannel::pass_round(uint64_t signature, bool has_more, std::chrono::milliseconds timeout) {
  // A write of the same values would still take the line out of the other ranks' caches.
  Header& own = header(rank_, 0);
  if (own.signature != signature || own.has_more != has_more) own = {signature, has_more};
  pass_round(timeout);
  for (size_t peer = 0; peer < size(); ++peer) {
    const Header& theirs = header(peer, 1);
    if (theirs.signature != signature) {
      throw std::runtime_error(
          "ddpd: ranks " + std::to_string(group_ranks_[rank_]) + " and " +
          std::to_string(group_ranks_[peer]) +
          " of the model's group are reducing buckets of different sizes or types");
    }
    has_more = has_more || theirs.has_more;
  }
  return has_more;
}

}  // namespace ddpd
