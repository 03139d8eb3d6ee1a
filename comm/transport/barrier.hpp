#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

namespace ddpd {

/// A barrier among processes, in memory that they share, which notices when one of them dies.
///
/// Each rank holds a robust mutex while it takes part. The kernel releases that when its thread
/// dies, however that happens and whatever children it forked, so a rank that finds a peer's mutex
/// free knows that the peer will never come.
class Barrier {
 public:
  static size_t bytes_for(size_t ranks);

  /// `memory` must be zeroed at first. The thread that constructs a Barrier must also destroy it,
  /// and no rank may wait before all have constructed theirs. A waiter spins for `spin` before it
  /// sleeps. `group_ranks` has each rank's number in messages, and must outlive the Barrier.
  Barrier(std::byte* memory, size_t rank, std::span<const int> group_ranks,
          std::chrono::microseconds spin);
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;
  ~Barrier();

  /// Waits for all ranks, whose earlier writes are then visible. Throws LostPeer if one has gone.
  void arrive_and_wait(std::chrono::milliseconds timeout);

 private:
  struct Counters;
  struct Member;

  bool is_open(uint32_t arrivals) const;
  bool spin() const;
  void sleep(std::chrono::milliseconds timeout);
  void check_peers(bool timed_out, std::chrono::milliseconds timeout) const;

  Counters* counters_;
  Member* members_;
  size_t rank_;
  std::span<const int> group_ranks_;
  std::chrono::microseconds spin_;
  uint32_t target_ = 0;  // arrivals of all ranks so far, modulo 2^32
};

}  // namespace ddpd
