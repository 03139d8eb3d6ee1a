#pragma once

#include <memory>
#include <vector>

#include "hooks/transport/barrier.hpp"
#include "hooks/transport/shared_memory.hpp"
#include "hooks/transport/transport.hpp"

namespace ddpd {

/// Collectives among the processes of one host, through a fixed amount of shared memory.
///
/// The ranks move in rounds. Each has two slots and uses them in turn: it fills one, passes the
/// barrier, and reads the others'. A rank that has passed round r knows that all have finished
/// reading round r - 1, so one barrier in a round is enough.
class ShmTransport final : public Transport {
 public:
  /// `crowded` says that the ranks outnumber the cores. Then they never spin, and the slots are
  /// larger, since every round costs context switches. It must be the same on all ranks.
  static size_t bytes_for(size_t ranks, bool crowded);

  /// See Barrier for when the first collective may start.
  ShmTransport(std::shared_ptr<SharedMemory> memory, size_t rank, size_t ranks, bool crowded);

  std::string_view name() const override { return "shm"; }
  void sum(Scalar type, void* data, size_t count, double scale) override;
  void start_exchange(std::span<const ConstBytes> out, std::span<const Bytes> in) override;
  void start_gather(ConstBytes out, std::span<const Bytes> in) override;
  void finish() override {}  // starting does it all

 private:
  struct Header;

  /// Of the round that is being written (0), or of the one that was just passed (1).
  Header& header(size_t owner, uint64_t rounds_ago) const;
  std::byte* payload(size_t owner, uint64_t rounds_ago) const;

  /// Returns whether any rank has more to send. Throws if their `signature`s differ.
  bool pass_round(uint64_t signature, bool has_more);

  std::shared_ptr<SharedMemory> memory_;
  Barrier barrier_;
  size_t piece_bytes_;  // a slot has one piece for each rank
  uint64_t round_ = 0;
  std::vector<Term> terms_;
};

}  // namespace ddpd
