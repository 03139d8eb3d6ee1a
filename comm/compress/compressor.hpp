#pragma once

#include <span>

#include "comm/transport/transport.hpp"

namespace ddpd {

/// One parameter's part of a flat tensor of gradients.
struct Segment {
  const void* key;  // identifies the parameter in every step, whichever tensor holds it
  size_t rows;      // of its first dimension; 1 for a vector
  size_t length;
  bool is_used = true;  // by this rank, in this step
};

inline size_t total_length(std::span<const Segment> segments) {
  size_t length = 0;
  for (const Segment& segment : segments) length += segment.length;
  return length;
}

/// A lossy sum over ranks, with error feedback: what one step leaves out is added to the next.
class Compressor {
 public:
  virtual ~Compressor() = default;

  /// Replaces `gradient` by an approximation of the sum over ranks of gradient × scale + residual.
  /// All ranks get the same bits. Replaces `residual` by this rank's share of the approximation's
  /// error.
  virtual CompressionStats sum(Transport& transport, std::span<float> gradient, float scale,
                               std::span<float> residual, std::span<const Segment> segments) = 0;
};

}  // namespace ddpd
