#pragma once

#include <memory>
#include <vector>

#include "comm/transport/barrier.hpp"
#include "comm/transport/shared_memory.hpp"
#include "comm/transport/transport.hpp"

namespace ddpd {

/// Collectives among the processes of one host, through a fixed amount of shared memory.
///
/// The ranks move in rounds. Each has two slots and uses them in turn: it fills one, passes the
/// barrier, and reads the others'. A rank that has passed round r knows that all have finished
/// reading round r - 1, so one barrier in a round is enough.
class ShmTransport final : public Transport {
 public:
  /// Returns the size of the memory that the ranks need. `oversubscribed` means that they outnumber
  /// the cores, and must be the same on all. They then never spin, and use larger slots, since
  /// every round costs context switches.
  static size_t bytes_for(size_t ranks, bool oversubscribed);

  /// See Barrier for when the first collective may start.
  ShmTransport(std::shared_ptr<SharedMemory> memory, size_t rank, size_t ranks,
               bool oversubscribed);

  std::string_view name() const override { return "shm"; }
  void start_all_to_all(std::span<const ConstBytes> out, std::span<const Bytes> in) override;
  void start_all_gather(ConstBytes out, std::span<const Bytes> in) override;
  void finish() override {}  // the start_ methods are synchronous

 private:
  void do_all_reduce(DType type, void* data, size_t count, double scale,
                     const Inspect& inspect) override;

  struct Header;

  /// These return a rank's slot for the round being written (0), or for the one just passed (1).
  Header& header(size_t owner, uint64_t rounds_ago) const;
  std::byte* payload(size_t owner, uint64_t rounds_ago) const;

  /// Waits at the barrier, and returns whether any rank has more to send. Throws if the ranks'
  /// `signature`s differ.
  bool pass_round(uint64_t signature, bool has_more);

  std::shared_ptr<SharedMemory> memory_;
  Barrier barrier_;
  size_t piece_bytes_;  // a slot has one piece for each rank
  uint64_t round_ = 0;
  std::vector<Term> terms_;
};

}  // namespace ddpd
