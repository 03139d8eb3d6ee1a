// The checksum by which the guard compares parameters on the CPU. It runs at the memory's speed.
#include <array>
#include <bit>
#include <cstring>

#include "metrics/meter/abi.h"

namespace ddpd::meter {
namespace {

// For a fixed state it is a bijection of the word, and the other way round. So one changed word
// always changes the lane, and the order of the words matters.
uint64_t mix(uint64_t state, uint64_t word) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return std::rotl(state ^ word, 29) * kGoldenRatio;
}

}  // namespace
}  // namespace ddpd::meter

uint32_t ddpd_checksum(const void* data, size_t size) {
  using ddpd::meter::mix;
  using Lanes = std::array<uint64_t, 8>;
  Lanes lanes{};
  const auto add = [&lanes](const char* bytes, size_t count) {
    Lanes words{};
    std::memcpy(words.data(), bytes, count);
#pragma GCC unroll 8
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = mix(lanes[i], words[i]);
  };
  const auto* bytes = static_cast<const char*>(data);
  size_t at = 0;
  for (; at + sizeof lanes <= size; at += sizeof lanes) add(bytes + at, sizeof lanes);
  if (at < size) add(bytes + at, size - at);

  uint64_t sum = size;
  for (const uint64_t lane : lanes) sum = mix(sum, lane);
  return static_cast<uint32_t>(mix(sum, 0) >> 32U);
}
