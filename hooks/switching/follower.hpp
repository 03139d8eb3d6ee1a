#pragma once

#include <optional>

#include "hooks/switching/board.hpp"

namespace ddpd::switching {

/// One rank's side of one model's Track.
class Follower {
 public:
  /// `name` must be the same on the model's `ranks`, and no other model's.
  Follower(Board& board, std::string_view name, uint32_t ranks);

  /// False on all of the model's ranks, once the board has run out of tracks.
  bool has_track() const { return track_ != nullptr; }

  /// Whether all ranks have come to the same track, and so would switch together.
  bool is_complete() const { return has_track() && track_->members == ranks_; }

  uint64_t steps() const { return steps_; }

  /// Call it for each step, from 0. It returns a generation at the step from which that holds: the
  /// same step on every rank, however far they drift apart.
  std::optional<Generation> begin_step(uint64_t step);

 private:
  Board& board_;
  Track* track_ = nullptr;
  uint32_t ranks_;
  Generation generation_ = 0;
  uint32_t switches_ = 0;
  uint64_t steps_ = 0;
};

}  // namespace ddpd::switching
