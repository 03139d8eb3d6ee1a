#include "daemon/supervise/blame.hpp"

#include <algorithm>

namespace ddpd {

PeerError peer_error_in_log(std::span<const std::string> last_lines) {
  PeerError error = PeerError::kNone;
  for (const std::string& line : last_lines) error = std::max(error, peer_error_in(line));
  return error;
}

std::optional<Failure> root_cause(std::span<const std::optional<Exit>> exits, size_t workers,
                                  Time stopped_at) {
  std::optional<Failure> cause;
  const auto order = [](const Exit& exit) { return std::pair(exit.lost_peer, exit.failed_at()); };
  for (size_t i = 0; i < exits.size(); ++i) {
    const auto& exit = exits[i];
    if (!exit || (exit->status() == 0 && i < workers) || exit->failed_at() > stopped_at) continue;
    if (!cause || order(*exit) < order(cause->exit)) cause = Failure{i, *exit};
  }
  if (cause && cause->exit.at > stopped_at && cause->exit.signal != 0) {
    cause->hung = true;
    cause->exit.signal = 0;
    cause->exit.code = 1;  // what Python would have exited with
  }
  return cause;
}

std::vector<size_t> succeeded(std::span<const std::optional<Exit>> exits, size_t workers,
                              Time stopped_at) {
  std::vector<size_t> found;
  for (size_t i = 0; i < workers; ++i) {
    const auto& exit = exits[i];
    if (exit && exit->status() == 0 && exit->at <= stopped_at) found.push_back(i);
  }
  return found;
}

}  // namespace ddpd
