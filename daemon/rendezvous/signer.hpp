#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ddpd {

/// Signs the daemons' messages with HMAC-SHA256.
///
/// A message is a line with a JSON array. Its signature is one more item of that array, the string
/// "SESSION COUNTER MAC", so a daemon without the secret can still read the line. The MAC covers
/// the direction and all of the line before it.
class Signer {
 public:
  enum class Direction : char { kToCoordinator = '>', kToNode = '<' };

  /// What makes a message unique, so that a replay can be told.
  struct Stamp {
    std::string session;  // a Coordinator's random name; empty until the node has learned it
    uint64_t counter = 0;
  };

  /// With no secret it signs nothing, and verifies nothing.
  explicit Signer(std::string secret) : secret_(std::move(secret)) {}

  /// `line` is from message::encode().
  std::string sign(std::string line, Direction direction, const Stamp& stamp) const;

  /// Returns none unless the line was signed with this secret. It has no newline. Nothing of the
  /// line is parsed before the MAC has been checked.
  std::optional<Stamp> verify(std::string_view line, Direction direction) const;

  /// Names the queue for an inbox's signed messages. Anyone who knows a queue's name can take
  /// messages out of it, which would end the connection. It is empty with no secret.
  std::string private_queue(std::string_view inbox) const;

  /// A key for the workers, from which the secret cannot be recovered.
  std::string key_for_workers() const { return mac_of('w', ""); }

 private:
  std::string mac_of(char purpose, std::string_view text) const;

  std::string secret_;
};

}  // namespace ddpd
