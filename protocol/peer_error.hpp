#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace ddpd {

/// An error that a rank gets because of another rank, which makes it a victim.
enum class PeerError : uint8_t { kNone, kLostPeer, kTimeout };

/// Classifies a message of Gloo, c10d's store, NCCL or ddpd's own transports. Other libraries use
/// some of the same words, so the result is only a guess for text of unknown origin.
constexpr PeerError peer_error_in(std::string_view message) {
  constexpr std::array<std::string_view, 8> kLostPeer{
      "Connection closed by peer",    "Connection reset by peer", "Broken pipe",
      "Connection was likely closed", "remote process exited",    "ncclRemoteError",
      "Connection refused",           "ddpd: lost a peer"};
  constexpr std::array<std::string_view, 6> kTimeout{
      "Timed out waiting",  "Timed out after",       "collective operation timeout",
      "wait timeout after", "ddpd: timed out after", "Application timeout caused pair closure"};
  const auto is_in_message = [message](std::string_view phrase) {
    return message.find(phrase) != std::string_view::npos;
  };
  if (std::ranges::any_of(kTimeout, is_in_message)) return PeerError::kTimeout;
  return std::ranges::any_of(kLostPeer, is_in_message) ? PeerError::kLostPeer : PeerError::kNone;
}

}  // namespace ddpd
