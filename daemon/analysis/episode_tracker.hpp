#pragma once

#include <map>

#include "daemon/analysis/straggler_rule.hpp"

namespace ddpd {

/// Finds the episodes in which a rank is a straggler, among ranks that do the same work, while
/// their steps come in. Its memory does not grow with the number of steps.
///
/// It applies the straggler rule to the latest blocks of steps, in windows of several lengths: a
/// short one finds a large excess soon, and a long one a small excess at all. The episode is then
/// the run of blocks with the largest sum of (excess in the block - half the episode's excess). It
/// grows while later blocks add to that sum, and ends once they clearly do not.
class EpisodeTracker {
 public:
  explicit EpisodeTracker(bool is_on_device) : is_on_device_(is_on_device) {}

  /// Returns the episodes that have begun or ended. Their steps are numbered as `step` is.
  std::vector<Episode> add(uint64_t step, const std::map<int, Steps>& ranks);

  /// Returns the episodes that have not ended.
  std::vector<Episode> ongoing() const;

 private:
  /// The same steps of all ranks. Blocks are numbered from 0.
  struct Block {
    uint64_t first_step = 0;
    uint64_t last_step = 0;
    double seconds = 0;
  };

  struct Ongoing {
    Episode episode;
    double usual = 0;   // the typical rank's busy time, when it began
    double spread = 0;  // a block's excess is clamped to within this of the episode's
    uint64_t blocks = 0;
  };

  struct Rank {
    std::vector<Steps> history;  // parallel to `blocks_`
    Steps open_block;
    uint64_t settled = 0;  // the blocks before this one belong to an episode, or to none
    std::optional<Ongoing> ongoing;
  };

  /// The ranks' extra busy seconds in one block.
  struct BlockExcess {
    double of_healthy = 0;  // the highest
    // Of the stragglers:
    double highest = 0;
    double second_highest = 0;
    double sum = 0;
  };

  double min_block_seconds() const;
  void judge_block(const Block& block, std::vector<Episode>& changed);
  void close_block();
  uint64_t end() const { return first_kept_ + blocks_.size(); }
  Blocks blocks_of(const Rank& rank, uint64_t first, uint64_t end) const;
  double seconds_since(uint64_t first) const;
  std::vector<double> excesses_of(const Rank& rank, uint64_t first, bool by_forward_alone) const;

  void choose_typical_rank(uint64_t first);
  std::vector<int> search_window(size_t length);
  void begin_episode(Rank& rank, Straggler found);
  void extend_episode(Rank& rank);
  const BlockExcess& excess_of_all_in(size_t at);
  double seconds_lost_in(uint64_t block, const Rank& rank, double excess);
  bool has_ended(const Rank& rank) const;

  bool is_on_device_;
  std::map<int, Rank> ranks_;
  std::vector<Block> blocks_;
  uint64_t first_kept_ = 0;
  std::optional<Block> open_block_;
  std::map<size_t, BlockExcess> excess_cache_;  // by place in `blocks_`, for one judge_block()
  int typical_ = 0;                             // the median of the ranks that are no stragglers
};

}  // namespace ddpd
