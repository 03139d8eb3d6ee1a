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
namespace {

size_t parts_in(size_t whole, size_t part) { return (whole + part - 1) / part; }

// One rank's work on the chunks of a range. Each method is one of the three stages above.
class Chunks {
 public:
  Chunks(const ShmSum& sum, const ShmChannel& channel, size_t begin, size_t end)
      : sum_(sum),
        channel_(channel),
        begin_(begin),
        end_(end),
        receivers_(sum.receivers == ShmSum::Receivers::kAll ? channel.size() : 1),
        count_(std::max<size_t>(1, parts_in(end - begin, channel.slot_bytes()))),
        // The pieces have equal sizes, so that all owners share the work of a small tensor too.
        piece_size_(parts_in(end - begin, count_ * channel.size() * ShmChannel::kAlignment) *
                    ShmChannel::kAlignment) {}

  size_t count() const { return count_; }

  void send(size_t chunk) const {
    for_others_pieces(chunk, [this](size_t offset, Bytes bytes, size_t place) {
      const bool is_finite = kernels().convert(sum_.type, channel_.slot(me_, 0) + place, sum_.type,
                                               bytes.data(), bytes.size() / width_, sum_.scale);
      if (!is_finite) show(offset, bytes);
    });
  }

  void add(size_t chunk, std::span<Term> terms) const {
    for_piece(chunk, me_, [&](size_t offset, Bytes bytes, size_t place) {
      for (size_t sender = 0; sender < terms.size(); ++sender)
        terms[sender] = {channel_.slot(sender, 1) + place, 1};
      terms[me_] = {bytes.data(), sum_.scale};
      const size_t first_peer = me_ == 0 ? 1 : 0;
      void* copy = first_peer < receivers_ ? channel_.slot(first_peer, 1) + place : nullptr;
      const bool was_finite = kernels().sum(sum_.type, bytes.data(), copy, terms.data(),
                                            terms.size(), bytes.size() / width_);
      if (!was_finite) show(offset, bytes);
      for (size_t peer = first_peer + 1; peer < receivers_; ++peer) {
        if (peer != me_) copy_bytes({channel_.slot(peer, 1) + place, bytes.size()}, bytes);
      }
    });
  }

  void receive(size_t chunk) const {
    if (me_ >= receivers_) return;
    for_others_pieces(chunk, [this](size_t /*offset*/, Bytes bytes, size_t place) {
      copy_bytes(bytes, {channel_.slot(me_, 0) + place, bytes.size()});
    });
  }

 private:
  // Calls use(offset in the whole, bytes, offset in a slot) for each contiguous run of a piece.
  template <typename Use>
  void for_piece(size_t chunk, size_t owner, const Use& use) const {
    const size_t index = (chunk * channel_.size()) + owner;
    const size_t first = std::min(end_, begin_ + (index * piece_size_));
    const size_t end = std::min(end_, first + piece_size_);
    sum_.values.for_each_run(first, end, [&](size_t offset, Bytes bytes) {
      use(offset, bytes, (owner * channel_.piece_bytes()) + (offset - first));
    });
  }

  template <typename Use>
  void for_others_pieces(size_t chunk, const Use& use) const {
    for (size_t owner = 0; owner < channel_.size(); ++owner) {
      if (owner != me_) for_piece(chunk, owner, use);
    }
  }

  void show(size_t offset, Bytes bytes) const {
    if (sum_.inspect) sum_.inspect(offset / width_, bytes.size() / width_, bytes.data());
  }

  const ShmSum& sum_;
  const ShmChannel& channel_;
  size_t me_ = channel_.rank();
  size_t width_ = size_of(sum_.type);
  size_t begin_;
  size_t end_;
  size_t receivers_;  // the first so many ranks get the sum
  size_t count_;
  size_t piece_size_;
};

}  // namespace

void ShmSum::run(ShmChannel& channel, size_t begin, size_t end, std::span<Term> terms) const {
  const Chunks chunks(*this, channel, begin, end);
  const uint64_t signature = (values.size() << 2U) | static_cast<uint64_t>(type);
  chunks.send(0);
  channel.pass_round(signature, /*has_more=*/false, timeout);
  for (size_t chunk = 0; chunk < chunks.count(); ++chunk) {
    chunks.add(chunk, terms);
    if (chunk + 1 < chunks.count()) chunks.send(chunk + 1);
    channel.pass_round(timeout);
    chunks.receive(chunk);
  }
}

}  // namespace ddpd
