// As algorithms/int8_sum.hpp: each rank owns a slice, adds up everybody's, and sends the sum to
// all.
#include "hooks/device/compressors.hpp"

namespace ddpd::device {
namespace {

constexpr auto kBlock = static_cast<int64_t>(Int8Block::kSize);

// Each block of the last dimension becomes its bytes, and then those of its scale. A block that is
// not finite gets such a scale, and so comes out as NaN.
at::Tensor quantized(const at::Tensor& blocks) {
  const at::Tensor scales =
      (blocks.abs().amax(-1, /*keepdim=*/true) / 127).clamp_min_(std::numeric_limits<float>::min());
  return at::cat({(blocks / scales).round_().to(at::kChar), scales.view(at::kChar)}, -1);
}

at::Tensor dequantized(const at::Tensor& packed) {
  return packed.narrow(-1, 0, kBlock) *
         packed.narrow(-1, kBlock, sizeof(float)).contiguous().view(at::kFloat);
}

class Int8OnDevice final : public Compressor {
 public:
  at::Tensor sum(c10d::ProcessGroup& group, const at::Tensor& work,
                 std::span<const Segment> /*segments*/, Compression& facts) override {
    const int64_t ranks = group.getSize();
    const int64_t length = work.numel();
    const int64_t slice = (length + (ranks * kBlock) - 1) / (ranks * kBlock);
    const at::Tensor slices = at::constant_pad_nd(work, {0, (ranks * slice * kBlock) - length})
                                  .view({ranks, slice, kBlock});

    const at::Tensor out = quantized(slices);
    const at::Tensor in = at::empty_like(out);
    compat::all_to_all(group, in, out)->wait();
    slices.sub_(dequantized(out));

    const at::Tensor total = dequantized(in).sum(0);
    std::vector mine{quantized(total)};
    slices[group.getRank()].add_(total - dequantized(mine.front()));
    work.copy_(slices.view(-1).narrow(0, 0, length));

    const at::Tensor all = at::empty_like(out);
    std::vector<std::vector<at::Tensor>> parts{all.unbind()};
    group.allgather(parts, mine)->wait();
    facts.sent_bytes = out.nbytes();
    return dequantized(all).view(-1).narrow(0, 0, length);
  }
};

}  // namespace

std::unique_ptr<Compressor> make_int8_sum() { return std::make_unique<Int8OnDevice>(); }

}  // namespace ddpd::device
