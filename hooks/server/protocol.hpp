#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "hooks/server/parcels.hpp"

// How workers talk to parameter servers.
//
// Server 0 hosts a c10d store. A rank that wants a server takes the next of that server's numbers
// there, and leaves a Caller under it. The two then form a Gloo group of their own, so that one
// connection's timeout or loss closes no other. They greet each other, to learn whether they can
// share memory. For each bucket the rank then sends a Request, and the server a Reply.
//
// With shared memory each of those has a ticket for its payload. Otherwise the payload follows on
// Gloo, and a dense one needs no Reply: its sum comes back in the same pieces.
namespace ddpd::rpc {

inline constexpr const char* kHostVariable = "DDPD_SERVER_HOST";
inline constexpr const char* kPortVariable = "DDPD_SERVER_PORT";
inline constexpr const char* kIndexVariable = "DDPD_SERVER_INDEX";

// Their ranks in a connection's group.
inline constexpr int kServer = 0;
inline constexpr int kClient = 1;

/// A dense payload travels in pieces, so that the first sums come back while the rest go out.
inline constexpr size_t kPieceBytes = 1 << 20;

/// A larger bucket takes several requests, so that no buffer grows with the model. Within a host
/// they are small enough to stay in the processor's cache; elsewhere each costs a round trip.
inline constexpr size_t kMostLocalRequestBytes = 2 << 20;
inline constexpr size_t kMostRequestBytes = 64 << 20;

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
  bool continues;  // the bucket of the last request
  bool has_more;
  Parcels::Ticket parcel;

  bool has_parcel() const { return parcel.pid != 0; }
};

struct Reply {
  uint64_t count;  // of rows
  Parcels::Ticket parcel;
};

}  // namespace ddpd::rpc
