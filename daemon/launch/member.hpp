#pragma once

#include <string>
#include <vector>

#include "config/job_spec.hpp"

namespace ddpd {

/// One of a job's processes: a worker or a parameter server.
struct Member {
  bool is_server = false;
  int index = 0;  // the rank, or the server's number

  /// For people: "rank 3", "server 0".
  std::string name() const { return (is_server ? "server " : "rank ") + std::to_string(index); }

  /// For the `rank` label: "3", "server-0".
  std::string label() const { return (is_server ? "server-" : "") + std::to_string(index); }

  /// For files: "rank-3", "server-0".
  std::string stem() const { return (is_server ? "" : "rank-") + label(); }
};

/// The workers in rank order, then the servers.
inline std::vector<Member> members_of(const JobSpec& job) {
  std::vector<Member> members;
  members.reserve(job.workers_per_node + job.plan.servers());
  for (int i = 0; i < job.workers_per_node; ++i) members.push_back({false, i});
  for (int i = 0; i < job.plan.servers(); ++i) members.push_back({true, i});
  return members;
}

}  // namespace ddpd
