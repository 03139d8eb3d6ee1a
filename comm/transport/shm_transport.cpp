#include "comm/transport/shm_transport.hpp"

#include <algorithm>

namespace ddpd {
namespace {

// Small enough that a chunk is still in the core's own cache when its result comes back.
constexpr size_t kSlotBytes = 256 << 10;
constexpr size_t kOversubscribedSlotBytes = 2 << 20;
constexpr size_t kMinPieceBytes = 4 << 10;
constexpr size_t kAlignment = 128;

// A waiter spins for about as long as a few rounds take. A later peer is busy with other work.
constexpr std::chrono::microseconds kSpin{200};

constexpr uint64_t kAllToAllSignature = UINT64_MAX;
constexpr uint64_t kAllGatherSignature = UINT64_MAX - 1;

size_t piece_bytes_for(size_t ranks, bool oversubscribed) {
  const size_t share = (oversubscribed ? kOversubscribedSlotBytes : kSlotBytes) / ranks;
  return std::max(kMinPieceBytes, share / kAlignment * kAlignment);
}

template <typename Span>
Span part_of(Span whole, size_t index, size_t part_bytes) {
  const size_t first = std::min(whole.size(), index * part_bytes);
  return whole.subspan(first, std::min(part_bytes, whole.size() - first));
}

}  // namespace

struct alignas(kAlignment) ShmTransport::Header {
  uint64_t signature;
  bool has_more;
};

size_t ShmTransport::bytes_for(size_t ranks, bool oversubscribed) {
  return Barrier::bytes_for(ranks) +
         (2 * ranks * (sizeof(Header) + (ranks * piece_bytes_for(ranks, oversubscribed))));
}

ShmTransport::ShmTransport(std::shared_ptr<SharedMemory> memory, size_t rank, size_t ranks,
                           bool oversubscribed)
    : Transport(rank, ranks),
      memory_(std::move(memory)),
      barrier_(memory_->data(), rank, ranks, oversubscribed ? std::chrono::microseconds(0) : kSpin),
      piece_bytes_(piece_bytes_for(ranks, oversubscribed)),
      terms_(ranks) {}

// The data is cut into chunks, and each chunk into one piece for each rank, its owner. In round c a
// rank's slot holds its scaled pieces of chunk c for the other owners, and in its own place the
// finished sum of its piece of chunk c - 1. Only the owner adds, in rank order, so all ranks end
// with the same bits.
void ShmTransport::do_all_reduce(DType type, void* data, size_t count, double scale,
                                 const Inspect& inspect) {
  const Kernels& run = kernels();
  const size_t width = size_of(type);
  const Bytes all(static_cast<std::byte*>(data), count * width);
  const uint64_t signature = (count << 2U) | static_cast<uint64_t>(type);

  // The pieces have equal sizes, so that all owners share the work of a small tensor too.
  const auto parts = [](size_t whole, size_t part) { return (whole + part - 1) / part; };
  const size_t chunks = std::max<size_t>(1, parts(all.size(), size() * piece_bytes_));
  const size_t piece_size = parts(parts(all.size(), chunks * size()), kAlignment) * kAlignment;
  const auto piece = [&](size_t chunk, size_t owner) {
    return part_of(all, (chunk * size()) + owner, piece_size);
  };

  const auto show = [&](Bytes part) {
    if (inspect) inspect((part.data() - all.data()) / width, part.size() / width);
  };

  for (size_t chunk = 0; chunk <= chunks; ++chunk) {
    for (size_t owner = 0; owner < size() && chunk < chunks; ++owner) {
      if (owner == rank()) continue;
      const Bytes mine = piece(chunk, owner);
      const bool is_finite = run.convert(type, payload(rank(), 0) + (owner * piece_bytes_), type,
                                         mine.data(), mine.size() / width, scale);
      if (!is_finite) show(mine);
    }
    pass_round(signature, false);

    for (size_t owner = 0; owner < size() && chunk > 0; ++owner) {
      if (owner == rank()) continue;
      const Bytes finished = piece(chunk - 1, owner);
      copy_bytes(finished, {payload(owner, 1) + (owner * piece_bytes_), finished.size()});
    }
    if (chunk == chunks) break;
    const Bytes owned = piece(chunk, rank());
    for (size_t sender = 0; sender < size(); ++sender)
      terms_[sender] = {payload(sender, 1) + (rank() * piece_bytes_), 1};
    terms_[rank()] = {owned.data(), scale};
    const bool was_finite =
        run.sum(type, owned.data(), payload(rank(), 0) + (rank() * piece_bytes_), terms_.data(),
                size(), owned.size() / width);
    if (!was_finite) show(owned);
  }
}

void ShmTransport::start_all_to_all(std::span<const ConstBytes> out, std::span<const Bytes> in) {
  for (size_t index = 0, more = 1; more != 0; ++index) {
    bool has_more = false;
    for (size_t peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const ConstBytes part = part_of(out[peer], index, piece_bytes_);
      copy_bytes({payload(rank(), 0) + (peer * piece_bytes_), piece_bytes_}, part);
      has_more = has_more || out[peer].size() > (index + 1) * piece_bytes_;
    }
    more = pass_round(kAllToAllSignature, has_more) ? 1 : 0;
    for (size_t peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const Bytes part = part_of(in[peer], index, piece_bytes_);
      copy_bytes(part, {payload(peer, 1) + (rank() * piece_bytes_), part.size()});
    }
  }
}

void ShmTransport::start_all_gather(ConstBytes out, std::span<const Bytes> in) {
  const size_t slot_bytes = size() * piece_bytes_;
  for (size_t index = 0, more = 1; more != 0; ++index) {
    const ConstBytes mine = part_of(out, index, slot_bytes);
    copy_bytes({payload(rank(), 0), slot_bytes}, mine);
    more = pass_round(kAllGatherSignature, out.size() > (index + 1) * slot_bytes) ? 1 : 0;
    for (size_t peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const Bytes part = part_of(in[peer], index, slot_bytes);
      copy_bytes(part, {payload(peer, 1), part.size()});
    }
  }
}

ShmTransport::Header& ShmTransport::header(size_t owner, uint64_t rounds_ago) const {
  const size_t slot = (2 * owner) + ((round_ - rounds_ago) % 2);
  const size_t stride = sizeof(Header) + (size() * piece_bytes_);
  return *reinterpret_cast<Header*>(memory_->data() + Barrier::bytes_for(size()) + (slot * stride));
}

std::byte* ShmTransport::payload(size_t owner, uint64_t rounds_ago) const {
  return reinterpret_cast<std::byte*>(&header(owner, rounds_ago) + 1);
}

bool ShmTransport::pass_round(uint64_t signature, bool has_more) {
  header(rank(), 0) = {signature, has_more};
  barrier_.arrive_and_wait(timeout());
  ++round_;
  for (size_t peer = 0; peer < size(); ++peer) {
    const Header& theirs = header(peer, 1);
    if (theirs.signature != signature) {
      throw std::runtime_error(
          "ddpd: ranks " + std::to_string(rank()) + " and " + std::to_string(peer) +
          " of the model's group are reducing buckets of different sizes or types");
    }
    has_more = has_more || theirs.has_more;
  }
  return has_more;
}

}  // namespace ddpd
