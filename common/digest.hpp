#pragma once

#include <cstdint>
#include <string_view>

namespace ddpd {

/// FNV-1a. Unlike std::hash it is the same in every build, so it can be stored.
constexpr uint64_t digest_of(std::string_view text, uint64_t digest = 0xCBF29CE484222325) {
  for (const unsigned char byte : text) digest = (digest ^ byte) * 0x100000001B3;
  return digest;
}

}  // namespace ddpd
