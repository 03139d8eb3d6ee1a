#pragma once

#include <string>
#include <vector>

#include "common/text.hpp"

namespace ddpd {

/// One of a job's processes: a worker or a parameter server.
struct ProcessId {
  bool is_server = false;
  int index = 0;  // the rank, or the server's number
  int local = 0;  // a worker's local rank

  /// Ignores `local`, which is not sent between nodes.
  bool operator==(const ProcessId& other) const {
    return is_server == other.is_server && index == other.index;
  }

  /// For people: "rank 3", "server 0".
  std::string name() const { return (is_server ? "server " : "rank ") + std::to_string(index); }

  /// For the `rank` label: "3", "server-0".
  std::string label() const { return (is_server ? "server-" : "") + std::to_string(index); }

  /// For files: "rank-3", "server-0".
  std::string stem() const { return (is_server ? "" : "rank-") + label(); }
};

/// "rank 1, rank 3", shortened if they are many.
inline std::string names_of_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const int rank : ranks) names.push_back(ProcessId{.index = rank}.name());
  return join_truncated(names);
}

}  // namespace ddpd
