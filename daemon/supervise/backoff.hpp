#pragma once

#include <algorithm>

#include "common/duration.hpp"

namespace ddpd {

/// The pause before a restart. It doubles while attempts keep failing young.
class Backoff {
 public:
  static constexpr Duration kLongest = std::chrono::seconds(60);

  explicit Backoff(Duration shortest) : shortest_(shortest) {}

  Duration after(Duration lifetime) {
    return last_ = std::max(shortest_,
                            lifetime < kLongest ? std::min(2 * last_, kLongest) : Duration{});
  }

 private:
  Duration shortest_;
  Duration last_{};
};

}  // namespace ddpd
