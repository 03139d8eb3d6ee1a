// The range is cut into chunks, and each chunk into one piece for each rank, its owner. A chunk
// takes two rounds, which overlap with those of its neighbours:
//
//   1. Each rank scales the pieces that it does not own into its slot.
//   2. Each owner adds those to its own piece, and overwrites them with the sum.
//   3. Each rank copies the sums out of its slot.
//
// Only the owner adds, in rank order, so all ranks end with the same bits. The sum goes back in the
// cache lines that the piece came in, so each line moves between two cores just once each way.
#include "comm/transport/shm_sum.hpp"

namespace ddpd {

void ShmSum::run(ShmChannel& channel, size_t begin, size_t end, std::span<Term> terms) const {
  const Kernels& kernel = kernels();
  const size_t width = size_of(type);
  const size_t ranks = channel.size();
  const size_t me = channel.rank();
  const size_t receiver_count = receivers == Receivers::kAll ? ranks : 1;

  // The pieces have equal sizes, so that all owners share the work of a small tensor too.
  const auto parts = [](size_t whole, size_t part) { return (whole + part - 1) / part; };
  const size_t chunks = std::max<size_t>(1, parts(end - begin, channel.slot_bytes()));
  const size_t piece_size =
      parts(parts(end - begin, chunks * ranks), ShmChannel::kAlignment) * ShmChannel::kAlignment;

  // Calls use(offset in the whole, bytes, offset in a slot) for each contiguous run of a piece.
  const auto for_piece = [&](size_t chunk, size_t owner, const auto& use) {
    const size_t first = std::min(end, begin + (((chunk * ranks) + owner) * piece_size));
    values.for_each_run(first, std::min(end, first + piece_size), [&](size_t offset, Bytes bytes) {
      use(offset, bytes, (owner * channel.piece_bytes()) + (offset - first));
    });
  };
  const auto show = [&](size_t offset, Bytes bytes) {
    if (inspect) inspect(offset / width, bytes.size() / width, bytes.data());
  };

  const auto send = [&](size_t offset, Bytes bytes, size_t place) {
    std::byte* to = channel.slot(me, 0) + place;
    if (!kernel.convert(type, to, type, bytes.data(), bytes.size() / width, scale))
      show(offset, bytes);
  };
  const auto add = [&](size_t offset, Bytes bytes, size_t place) {
    for (size_t sender = 0; sender < ranks; ++sender)
      terms[sender] = {channel.slot(sender, 1) + place, 1};
    terms[me] = {bytes.data(), scale};
    const size_t first_peer = me == 0 ? 1 : 0;
    void* copy = first_peer < receiver_count ? channel.slot(first_peer, 1) + place : nullptr;
    if (!kernel.sum(type, bytes.data(), copy, terms.data(), ranks, bytes.size() / width))
      show(offset, bytes);
    for (size_t peer = first_peer + 1; peer < receiver_count; ++peer) {
      if (peer != me) copy_bytes({channel.slot(peer, 1) + place, bytes.size()}, bytes);
    }
  };
  const auto receive = [&](size_t /*offset*/, Bytes bytes, size_t place) {
    copy_bytes(bytes, {channel.slot(me, 0) + place, bytes.size()});
  };

  for (size_t chunk = 0; chunk <= chunks; ++chunk) {
    for (size_t owner = 0; owner < ranks && chunk < chunks; ++owner) {
      if (owner != me) for_piece(chunk, owner, send);
    }
    if (chunk == 0) {
      const uint64_t signature = (values.size() << 2U) | static_cast<uint64_t>(type);
      channel.pass_round(signature, /*has_more=*/false, timeout);
    } else {
      channel.pass_round(timeout);
    }
    for (size_t owner = 0; owner < ranks && chunk > 0 && me < receiver_count; ++owner) {
      if (owner != me) for_piece(chunk - 1, owner, receive);
    }
    if (chunk < chunks) for_piece(chunk, me, add);
  }
}

}  // namespace ddpd
