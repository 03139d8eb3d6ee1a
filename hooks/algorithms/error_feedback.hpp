#pragma once

#include <map>
#include <memory>
#include <vector>

#include "hooks/algorithms/compressor.hpp"

namespace ddpd {

/// A model's residuals, laid out as its buckets are. When DDP rebuilds those, each parameter's
/// residual moves with it.
class ErrorFeedback {
 public:
  std::span<float> residual_of(std::span<const Segment> segments, uint64_t step);

  /// Forgets what all buckets keep from `step`. Its gradients overflowed, so the optimizer will
  /// skip it, and even their finite values may be far too large.
  void discard(uint64_t step) { first_valid_step_ = step + 1; }

 private:
  struct Bucket {
    std::vector<Segment> segments;
    std::vector<float> values;
    uint64_t step = 0;
  };
  struct Location {
    std::shared_ptr<Bucket> bucket;
    size_t offset;
  };

  std::shared_ptr<Bucket> rebuild(std::span<const Segment> segments);

  std::map<const void*, Location> by_parameter_;
  uint64_t first_valid_step_ = 0;
};

}  // namespace ddpd
