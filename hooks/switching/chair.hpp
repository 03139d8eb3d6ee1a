#pragma once

#include <optional>
#include <vector>

#include "hooks/catalog/plan.hpp"
#include "hooks/switching/board.hpp"

namespace ddpd::switching {

/// The daemon's side of a Board. It trusts nothing there for its own safety.
class Chair {
 public:
  enum class Verdict { kOpen, kCommitted, kWithdrawn };

  struct Objection {
    size_t seat;
    std::string text;
  };

  /// `board` starts zeroed.
  Chair(Board& board, size_t seats, bool is_one_of_many = false);

  /// The last proposal must not be open. The rest of the methods are about this one.
  void propose(const Plan& plan) { propose(plan, generation_ + 1); }

  // Of one board among many: all get the same `generation`, and the workers decide nothing.
  void propose(const Plan& plan, Generation generation);
  bool all_agree() const;
  void commit() { board_.agenda = {generation_, 0}; }

  Verdict verdict() const;

  /// Too late if the result is kCommitted.
  Verdict withdraw();

  std::optional<Objection> objection() const;

  /// Whether the seat's worker has built a model, and so has a vote.
  bool is_taken(size_t seat) const { return board_.seats[seat].processes != 0; }
  std::vector<size_t> yet_to_vote() const;

  /// The step at which a model has switched, once each worker has one that has.
  std::optional<uint64_t> adopted_at_step() const;

 private:
  Board& board_;
  size_t seats_;
  Generation generation_ = 0;
};

}  // namespace ddpd::switching
