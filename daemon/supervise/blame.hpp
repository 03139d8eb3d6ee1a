#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/duration.hpp"
#include "protocol/peer_error.hpp"

// Finds the process at fault. When one rank dies, the others soon fail too, and may even exit
// first.
namespace ddpd {

struct Exit {
  int code = 0;
  int signal = 0;
  Time at;
  std::optional<Time> announced;  // when it began to fail, if it said so
  bool lost_peer = false;         // its communication had failed, so it may be a victim
  bool timed_out = false;         // and that failure was a timeout

  /// The exit status as a shell reports it.
  int status() const { return signal != 0 ? 128 + signal : code; }
  Time failed_at() const { return std::min(at, announced.value_or(at)); }
};

struct Failure {
  size_t process;
  Exit exit;
  bool hung = false;     // it announced its failure, but then had to be stopped
  bool stalled = false;  // it had not failed, but kept the others waiting
};

/// Guesses from a worker's last lines whether it has failed because of another. It is the last
/// resort, for a worker that could record no evidence.
PeerError peer_error_in_log(std::span<const std::string> last_lines);

/// The first failure that is not the consequence of another, nor of the stop signal sent at
/// `stopped_at`. Processes from `workers` on are servers, which fail by exiting at all.
std::optional<Failure> root_cause(std::span<const std::optional<Exit>> exits, size_t workers,
                                  Time stopped_at);

/// The workers that had exited with code 0 by `stopped_at`.
std::vector<size_t> succeeded(std::span<const std::optional<Exit>> exits, size_t workers,
                              Time stopped_at);

}  // namespace ddpd
