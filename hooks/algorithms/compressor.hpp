#pragma once

#include <span>

#include "hooks/transport/transport.hpp"

namespace ddpd {

/// One parameter's part of a bucket.
struct Segment {
  const void* key;  // the same for this parameter in every step, whichever bucket it is in
  size_t rows;      // of its first dimension; 1 for a vector
  size_t length;

  bool operator==(const Segment&) const = default;
};

struct Compression {
  size_t sent_bytes = 0;
  Loss loss;
  bool is_active = true;
  bool is_finite = true;  // the same on all ranks
};

/// A lossy sum over ranks, with error feedback: what one step leaves out is added to the next.
class Compressor {
 public:
  virtual ~Compressor() = default;

  /// Replaces `gradient` by an approximation of the sum over ranks of gradient × scale + residual,
  /// the same bits on all, and `residual` by this rank's share of what that lacks.
  virtual Compression sum(Transport& transport, std::span<float> gradient, float scale,
                          std::span<float> residual, std::span<const Segment> segments) = 0;
};

}  // namespace ddpd
