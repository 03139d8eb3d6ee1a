#pragma once

#include <vector>

#include "comm/transport/barrier.hpp"
#include "comm/transport/transport.hpp"

namespace ddpd {

/// Slots in shared memory through which the ranks of one host exchange data, in rounds.
///
/// Each rank has two slots and uses them in turn: it fills one, passes the barrier, and reads the
/// others'. A rank that has passed round r knows that all have finished with the slots of round
/// r - 1, so one barrier in a round is enough. A slot has one piece for each rank.
class ShmChannel {
 public:
  static constexpr size_t kAlignment = 128;

  /// `oversubscribed` means that the ranks outnumber the cores, and must be the same on all. They
  /// then never spin, and use larger slots, since every round costs context switches.
  static size_t bytes_for(size_t ranks, bool oversubscribed);

  /// `group_ranks` has each rank's number in the model's group, for messages. See Barrier for
  /// `memory`, and for when the first round may start.
  ShmChannel(std::byte* memory, size_t rank, std::vector<int> group_ranks, bool oversubscribed);

  size_t rank() const { return rank_; }
  size_t size() const { return group_ranks_.size(); }
  size_t piece_bytes() const { return piece_bytes_; }
  size_t slot_bytes() const { return size() * piece_bytes_; }

  /// Returns a rank's slot for the round being written (0), or for the one just passed (1). The
  /// first is also the slot of the round before that.
  std::byte* slot(size_t rank, uint64_t rounds_ago) const;

  /// Waits at the barrier, and returns whether any rank has more to send. Throws if the ranks'
  /// `signature`s differ.
  bool pass_round(uint64_t signature, bool has_more, std::chrono::milliseconds timeout);

  /// Waits at the barrier. It is for a collective's later rounds, whose number the ranks know.
  void pass_round(std::chrono::milliseconds timeout) {
    barrier_.arrive_and_wait(timeout);
    ++round_;
  }

 private:
  struct Header;

  Header& header(size_t rank, uint64_t rounds_ago) const;

  size_t rank_;
  std::vector<int> group_ranks_;
  Barrier barrier_;
  std::byte* slots_;
  size_t piece_bytes_;
  uint64_t round_ = 0;
};

}  // namespace ddpd
