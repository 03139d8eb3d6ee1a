#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "hooks/switching/board.hpp"

namespace ddpd::switching {

/// c10d::Store::compareSet on a store that all ranks of a group share: returns what the key holds
/// afterwards. A key that has never been set holds the empty text.
using CompareSet = std::function<std::string(const std::string& key, const std::string& expected,
                                             const std::string& desired)>;

/// One rank's side of one model's switches, where the ranks share no Board.
///
/// One word in the store counts the steps that are decided, and lists the switches with their
/// steps. A rank uses it only while a switch is under way, so ordinary steps cost nothing. Steps
/// that it began before are entered by arm(), and a proposal is committed only when all ranks have
/// done that. From then on, the first rank to begin a step decides it for all.
///
/// Not thread-safe.
class FarFollower {
 public:
  /// `key` must be the same on the model's `ranks`; if it is not, they never switch.
  FarFollower(CompareSet store, std::string key, uint32_t rank, uint32_t ranks)
      : store_(std::move(store)), key_(std::move(key)), rank_(rank), ranks_(ranks) {}

  /// Call it before agreeing to a proposal.
  void arm();

  /// As Follower::begin_step(), given this node's `agenda`.
  std::optional<Generation> begin_step(uint64_t step, Agenda agenda);

 private:
  struct Switch {
    Generation generation;
    uint64_t step;
  };

  struct Word {
    uint32_t members = 0;
    uint64_t decided = 0;
    std::vector<Switch> switches;

    static Word decode(const std::string& text);
    std::string encode() const;
  };

  Word decide_up_to(uint64_t steps, Generation committed);

  CompareSet store_;
  std::string key_;
  uint32_t rank_;
  uint32_t ranks_;
  std::string seen_;
  bool is_member_ = false;
  Generation generation_ = 0;
  uint64_t steps_ = 0;
};

}  // namespace ddpd::switching
