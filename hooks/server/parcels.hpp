#pragma once

#include <memory>

#include "hooks/transport/shared_memory.hpp"
#include "hooks/transport/transport.hpp"

namespace ddpd::rpc {

/// One end of a connection within a host, on which a message carries only a ticket for its payload.
/// Each end writes memory of its own, which grows to its largest payload, and reads the other's.
class Parcels {
 public:
  using Ticket = SharedMemory::Ticket;

  /// What the two ends tell each other first.
  struct Greeting {
    uint64_t host = 0;
    Ticket ticket;
  };

  /// Empty if this end cannot make shared memory.
  Greeting greeting();

  /// Whether this end can read what the other one packs.
  bool can_open(const Greeting& other);

  /// Room for the next payload. The other end must be done with the last.
  Bytes reserve(size_t size);
  Ticket ticket() const { return own_->ticket(); }

  Ticket pack(ConstBytes payload);

  /// Valid until the next call. Throws std::system_error.
  ConstBytes open(const Ticket& ticket, size_t size);

 private:
  std::unique_ptr<SharedMemory> own_;
  std::unique_ptr<SharedMemory> other_;
};

}  // namespace ddpd::rpc
