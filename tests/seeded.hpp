#pragma once

#include <random>

namespace ddpd {

/// A property test must draw the same cases every time.
inline std::mt19937_64 seeded(uint64_t seed) { return std::mt19937_64(seed); }

}  // namespace ddpd
