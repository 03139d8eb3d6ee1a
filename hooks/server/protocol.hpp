#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "hooks/kernels/kernels.hpp"

// How workers talk to parameter servers.
//
// Server 0 hosts a c10d store. A rank that wants a server takes the next of that server's numbers
// there, and leaves a Caller under it. The two then form a Gloo group of their own, so that one
// connection's timeout or loss closes no other. For each bucket the rank sends a Request and its
// payload. A dense reply is the sum, in the same pieces; a sparse one is a count, then the rows.
namespace ddpd::rpc {

inline constexpr const char* kHostVariable = "DDPD_SERVER_HOST";
inline constexpr const char* kPortVariable = "DDPD_SERVER_PORT";
inline constexpr const char* kIndexVariable = "DDPD_SERVER_INDEX";

// Their ranks in a connection's group.
inline constexpr int kServer = 0;
inline constexpr int kClient = 1;

/// A dense payload travels in pieces, so that the first sums come back while the rest go out.
inline constexpr size_t kPieceBytes = 1 << 20;

inline std::string counter_key(size_t server) { return "server-" + std::to_string(server); }
inline std::string caller_key(size_t server, int64_t number) {
  return counter_key(server) + "/" + std::to_string(number);
}

struct Caller {
  std::array<char, 64> model;  // Company::token
  int32_t rank;                // in the model's group
  int32_t ranks;
  int32_t job_rank;
};

struct Request {
  uint64_t count;  // of values, or of rows
  uint64_t width;  // of a row
  double scale;    // of a dense payload
  Scalar type;
  bool is_sparse;
  bool on_arrival;
};

}  // namespace ddpd::rpc
