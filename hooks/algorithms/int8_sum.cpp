#include "hooks/algorithms/int8_sum.hpp"

#include <algorithm>

namespace ddpd {

Compression Int8Sum::sum(Transport& transport, std::span<float> gradient, float scale,
                         std::span<float> residual, std::span<const Segment> /*segments*/) {
  const Kernels& run = kernels();
  const size_t ranks = transport.size();
  const size_t me = transport.rank();
  const auto blocks =
      blocks_.take<Int8Block>((gradient.size() + Int8Block::kSize - 1) / Int8Block::kSize);
  const auto first_of = [&](size_t owner) { return blocks.size() * owner / ranks; };
  const auto slice_of = [&](size_t owner) {
    return blocks.subspan(first_of(owner), first_of(owner + 1) - first_of(owner));
  };

  Compression result{.sent_bytes = blocks.size_bytes()};
  const auto quantize = [&](size_t owner, size_t other_count) {
    const size_t begin = std::min(first_of(owner) * Int8Block::kSize, gradient.size());
    const size_t end = std::min(first_of(owner + 1) * Int8Block::kSize, gradient.size());
    const Loss loss =
        run.quantize(slice_of(owner).data(), gradient.data() + begin, scale,
                     residual.data() + begin, others_.data(), other_count, end - begin);
    result.loss.whole += loss.whole;
    result.loss.lost += loss.lost;
  };

  const size_t owned = slice_of(me).size();
  const auto received = received_.take<Int8Block>(owned * (ranks - 1));
  out_.resize(ranks);
  in_.resize(ranks);
  others_.clear();
  for (size_t peer = 0; peer < ranks; ++peer) {
    if (peer == me) continue;
    quantize(peer, 0);
    const auto inbox = received.subspan(others_.size() * owned, owned);
    others_.push_back(inbox.data());
    out_[peer] = std::as_bytes(slice_of(peer));
    in_[peer] = std::as_writable_bytes(inbox);
  }
  transport.exchange(out_, in_);

  quantize(me, others_.size());
  for (size_t owner = 0; owner < ranks; ++owner)
    in_[owner] = std::as_writable_bytes(slice_of(owner));
  transport.gather(in_[me], in_);
  result.is_finite = run.dequantize(gradient.data(), blocks.data(), gradient.size());
  return result;
}

}  // namespace ddpd
