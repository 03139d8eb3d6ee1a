#include "daemon/analysis/episode_tracker.hpp"

#include <utility>

namespace ddpd {
namespace {

// Shorter steps are summed into blocks, and a shorter slowdown is the scheduler's noise.
constexpr double kMinBlockSeconds = 0.025;
constexpr double kMinWindowSeconds = 1.5;

// A large job gets longer blocks, so that judging them takes a bounded share of a core.
constexpr double kMinBlockSecondsPerRank = 100e-6;

constexpr std::array<size_t, 5> kWindows{16, 24, 48, 96, 192};  // in blocks
constexpr size_t kSearchesPerWindow = 8;

// The rule is applied millions of times in a long run, so a false alarm must be as rare as this.
constexpr double kSigmas = 6;
constexpr double kMinRatio = 0.07;

// Returns the begin and end of the consecutive values with the largest sum of (value - offset).
std::pair<size_t, size_t> best_run(const std::vector<double>& values, double offset) {
  std::pair<size_t, size_t> best{0, values.size()};
  double best_sum = 0;
  double sum = 0;
  for (size_t i = 0, begin = 0; i < values.size(); ++i) {
    if (sum <= 0) std::tie(begin, sum) = std::pair(i, 0.0);
    sum += values[i] - offset;
    if (sum > best_sum) std::tie(best, best_sum) = std::pair(std::pair(begin, i + 1), sum);
  }
  return best;
}

std::vector<double> clamped(std::vector<double> values, double middle, double spread) {
  for (double& value : values) value = std::clamp(value, middle - spread, middle + spread);
  return values;
}

}  // namespace

std::vector<Episode> EpisodeTracker::add(uint64_t step, const std::map<int, Steps>& ranks) {
  double seconds = 0;
  for (const auto& [number, steps] : ranks)
    seconds += steps.mean(region::kWhole) / static_cast<double>(ranks.size());
  std::vector<Episode> changed;
  if (open_block_ && seconds >= min_block_seconds()) judge_block(*open_block_, changed);

  for (const auto& [number, steps] : ranks) ranks_[number].open_block += steps;
  Block& block = open_block_ ? *open_block_ : open_block_.emplace(step);
  block.last_step = step;
  block.seconds += seconds;
  if (block.seconds >= min_block_seconds()) judge_block(block, changed);
  return changed;
}

double EpisodeTracker::min_block_seconds() const {
  return std::max(kMinBlockSeconds, kMinBlockSecondsPerRank * static_cast<double>(ranks_.size()));
}

void EpisodeTracker::judge_block(const Block& block, std::vector<Episode>& changed) {
  blocks_.push_back(block);
  close_block();
  excess_cache_.clear();

  std::vector<int> begun;
  for (const size_t length : kWindows) {
    if (end() % (length / kSearchesPerWindow) == 0)
      std::ranges::copy(search_window(length), std::back_inserter(begun));
  }
  for (auto& [number, rank] : ranks_) {
    if (!rank.ongoing) continue;
    extend_episode(rank);
    Episode& episode = rank.ongoing->episode;
    if (std::ranges::count(begun, number) > 0) changed.push_back(episode);
    if (!has_ended(rank)) continue;
    changed.emplace_back(episode).is_over = true;
    rank.ongoing.reset();
  }
}

std::vector<Episode> EpisodeTracker::ongoing() const {
  std::vector<Episode> episodes;
  for (const auto& [number, rank] : ranks_) {
    if (rank.ongoing) episodes.push_back(rank.ongoing->episode);
  }
  return episodes;
}

void EpisodeTracker::close_block() {
  constexpr ptrdiff_t kDroppedAtOnce = 32;
  open_block_.reset();
  const bool is_full = blocks_.size() >= kWindows.back() + kDroppedAtOnce;
  if (is_full) {
    blocks_.erase(blocks_.begin(), blocks_.begin() + kDroppedAtOnce);
    first_kept_ += kDroppedAtOnce;
  }
  for (auto& [number, rank] : ranks_) {
    if (is_full && !rank.history.empty())
      rank.history.erase(rank.history.begin(), rank.history.begin() + kDroppedAtOnce);
    rank.history.resize(blocks_.size());
    rank.history.back() = std::exchange(rank.open_block, {});
    rank.settled = std::max(rank.settled, first_kept_);
  }
}

Blocks EpisodeTracker::blocks_of(const Rank& rank, uint64_t first, uint64_t end) const {
  return Blocks(rank.history).subspan(first - first_kept_, end - first);
}

double EpisodeTracker::seconds_since(uint64_t first) const {
  double seconds = 0;
  for (const Block& block : std::span(blocks_).subspan(first - first_kept_))
    seconds += block.seconds;
  return seconds;
}

std::vector<double> EpisodeTracker::excesses_of(const Rank& rank, uint64_t first,
                                                bool by_forward_alone) const {
  const std::vector<Steps>& typical = ranks_.at(typical_).history;
  std::vector<double> excesses;
  for (size_t i = first - first_kept_; i < blocks_.size(); ++i)
    excesses.push_back(excess_in_block(rank.history[i], typical[i], by_forward_alone));
  return excesses;
}

// Of an even number of ranks it takes the faster of the middle two.
void EpisodeTracker::choose_typical_rank(uint64_t first) {
  std::vector<std::pair<double, int>> by_time;
  for (const auto& [number, rank] : ranks_) {
    if (!rank.ongoing && rank.history.back().count > 0)
      by_time.emplace_back(usual_busy_time(blocks_of(rank, first, end())), number);
  }
  std::ranges::sort(by_time);
  if (!by_time.empty()) typical_ = by_time[(by_time.size() - 1) / 2].second;
}

// Returns the ranks whose episodes it has begun.
std::vector<int> EpisodeTracker::search_window(size_t length) {
  const uint64_t first = end() - std::min(length, blocks_.size());
  if (blocks_.size() < kWindows.front() || seconds_since(first) < kMinWindowSeconds) return {};
  choose_typical_rank(first);
  if (!ranks_.contains(typical_)) return {};

  std::vector<int> begun;
  for (auto& [number, rank] : ranks_) {
    const uint64_t from = std::max(first, rank.settled);
    if (rank.ongoing || number == typical_ || end() - from < kWindows.front() ||
        (from != first && seconds_since(from) < kMinWindowSeconds))
      continue;
    const auto found = find_straggler(number, blocks_of(rank, from, end()),
                                      blocks_of(ranks_.at(typical_), from, end()), is_on_device_,
                                      {kMinRatio, as_rare_as(kSigmas, end() - from)});
    if (!found) continue;
    begin_episode(rank, *found);
    begun.push_back(number);
  }
  return begun;
}

// The window may have healthy blocks too, so the excess and the episode's extent refine each other.
void EpisodeTracker::begin_episode(Rank& rank, Straggler found) {
  const std::vector<double> excesses = excesses_of(rank, rank.settled, found.is_by_forward_alone);
  const Estimate all = winsorized(excesses);
  const double deviation = all.error * std::sqrt(static_cast<double>(all.count));
  const auto spread = [&] { return std::max(2 * found.excess, 3 * deviation); };
  uint64_t first = rank.settled;
  for (int round = 0; round < 2; ++round) {
    const auto [begin, end] = best_run(clamped(excesses, found.excess, spread()), found.excess / 2);
    const Straggler refined =
        compare_ranks(found.rank, blocks_of(rank, rank.settled + begin, rank.settled + end),
                      blocks_of(ranks_.at(typical_), rank.settled + begin, rank.settled + end),
                      is_on_device_, found.is_by_forward_alone);
    first = rank.settled + begin;
    if (refined.excess > 0 && end - begin >= kWindows.front() / 2) found = refined;
  }
  rank.settled = first;
  const uint64_t step = blocks_[first - first_kept_].first_step;
  rank.ongoing = {.episode = {.straggler = found, .first_step = step, .last_step = step},
                  .usual = found.excess / found.ratio,
                  .spread = spread()};
}

void EpisodeTracker::extend_episode(Rank& rank) {
  if (!rank.ongoing) return;
  auto& [episode, usual, spread, blocks] = *rank.ongoing;
  Straggler& slow = episode.straggler;
  const std::vector<double> excesses =
      clamped(excesses_of(rank, rank.settled, slow.is_by_forward_alone), slow.excess, spread);
  size_t count = 0;
  double sum = 0;
  double best_sum = 0;
  for (size_t i = 0; i < excesses.size(); ++i) {
    sum += excesses[i] - (slow.excess / 2);
    // A block that is much slower still may be the first of another episode.
    if (sum > best_sum && excesses[i] < slow.excess + spread)
      std::tie(count, best_sum) = std::pair(i + 1, sum);
  }

  if (count == 0) return;
  double total = slow.excess * static_cast<double>(blocks);
  for (const double excess : std::span(excesses).first(count)) {
    total += excess;
    episode.seconds_lost += seconds_lost_in(rank.settled, rank, excess);
    episode.last_step = blocks_[rank.settled++ - first_kept_].last_step;
  }
  blocks += count;
  slow.excess = total / static_cast<double>(blocks);
  slow.ratio = slow.excess / usual;
}

const EpisodeTracker::BlockExcess& EpisodeTracker::excess_of_all_in(size_t at) {
  const auto [entry, is_new] = excess_cache_.try_emplace(at);
  BlockExcess& all = entry->second;
  if (!is_new) return all;
  const Steps& typical = ranks_.at(typical_).history[at];
  for (const auto& [number, rank] : ranks_) {
    const double excess = excess_in_block(rank.history[at], typical, /*by_forward_alone=*/false);
    if (!rank.ongoing) {
      all.of_healthy = std::max(all.of_healthy, excess);
    } else if (excess > 0) {
      all.second_highest = std::max(all.second_highest, std::min(all.highest, excess));
      all.highest = std::max(all.highest, excess);
      all.sum += excess;
    }
  }
  return all;
}

// The job loses the time by which its slowest straggler is later than all other ranks. Several
// stragglers share that, in proportion to their excess. This one's is `excess`, which is clamped.
double EpisodeTracker::seconds_lost_in(uint64_t block, const Rank& rank, double excess) {
  const size_t at = block - first_kept_;
  const BlockExcess& all = excess_of_all_in(at);
  const double unclamped = excess_in_block(rank.history[at], ranks_.at(typical_).history[at],
                                           /*by_forward_alone=*/false);
  const double highest =
      std::max(excess, unclamped < all.highest ? all.highest : all.second_highest);
  if (excess <= 0 || highest <= all.of_healthy) return 0;
  const double share = excess / (all.sum - std::max(unclamped, 0.0) + excess);
  return (highest - all.of_healthy) * share * static_cast<double>(rank.history[at].count);
}

// It also ends if the rank has become much slower still, or is now slow for another cause.
bool EpisodeTracker::has_ended(const Rank& rank) const {
  constexpr double kStandardErrors = 4;
  if (!rank.ongoing) return true;
  const Straggler& slow = rank.ongoing->episode.straggler;
  if (const size_t length = kWindows[1]; end() % length == 0 && rank.ongoing->blocks >= length) {
    const Blocks own = blocks_of(rank, end() - length, end());
    const Blocks typical = blocks_of(ranks_.at(typical_), end() - length, end());
    const auto latest = find_straggler(slow.rank, own, typical, is_on_device_,
                                       {kMinRatio, as_rare_as(kSigmas, length)});
    if (latest && excess_from(slow.cause, own, typical) < latest->excess / 8) return true;
  }

  const Estimate after = winsorized(excesses_of(rank, rank.settled, slow.is_by_forward_alone));
  if (after.count < kWindows.front() / 2 || seconds_since(rank.settled) < kMinWindowSeconds)
    return false;
  return after.count >= kWindows.back() || after.median > slow.excess + rank.ongoing->spread ||
         after.mean + (kStandardErrors * after.error) < 0.75 * slow.excess;
}

}  // namespace ddpd
