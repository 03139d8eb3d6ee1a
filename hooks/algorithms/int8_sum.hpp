#pragma once

#include <vector>

#include "hooks/algorithms/compressor.hpp"
#include "hooks/algorithms/scratch.hpp"

namespace ddpd {

/// Sums in one byte for each value. The bucket is cut into a slice for each rank, its owner. Every
/// rank sends each owner that slice, quantised; the owner adds them to its own, quantises the sum
/// and sends it to all. So the traffic of a rank does not grow with their number.
///
/// A large bucket goes in chunks, so that one is on the link while the next is being quantised.
class Int8Sum final : public Compressor {
 public:
  static constexpr size_t kSliceBlocks = 1024;  // at most: 2 ms of a 1 Gbit/s link

  Compression sum(Transport& transport, std::span<float> gradient, float scale,
                  std::span<float> residual, std::span<const Segment> segments) override;

 private:
  Scratch blocks_;
  Scratch received_;
  std::vector<ConstBytes> out_;
  std::vector<Bytes> in_;
  std::vector<const Int8Block*> others_;
};

}  // namespace ddpd
