#include "hooks/switching/follower.hpp"

#include "common/digest.hpp"

namespace ddpd::switching {
namespace {

// Track::progress, from its highest bits: how many steps have been begun, the generation of the
// last of them, and whether that step is the generation's first.
constexpr unsigned kStepShift = 24;

constexpr uint64_t progress_of(uint64_t begun, Generation generation, bool is_first) {
  return (begun << kStepShift) | (uint64_t{generation} << 1U) | (is_first ? 1 : 0);
}
constexpr uint64_t begun_in(uint64_t progress) { return progress >> kStepShift; }
constexpr Generation generation_in(uint64_t progress) {
  return (progress & ((1U << kStepShift) - 1)) >> 1U;
}
constexpr bool is_switch(uint64_t progress) { return (progress & 1U) != 0; }

void raise_word(std::atomic<uint64_t>& word, uint64_t value) {
  for (uint64_t seen = word; seen < value && !word.compare_exchange_weak(seen, value);) {
  }
}

}  // namespace

// Tracks are never freed, so every rank's search ends at the same one.
Follower::Follower(Board& board, std::string_view name, uint32_t ranks)
    : board_(board), ranks_(ranks) {
  const uint64_t key = digest_of(name) | (uint64_t{1} << 63U);
  for (size_t i = 0; i < kMostTracks && track_ == nullptr; ++i) {
    Track& track = board.tracks[(key + i) % kMostTracks];
    uint64_t owner = 0;
    if (track.key.compare_exchange_strong(owner, key) || owner == key) track_ = &track;
  }
  if (track_ != nullptr) ++track_->members;
}

std::optional<Generation> Follower::begin_step(uint64_t step) {
  steps_ = step + 1;
  if (track_ == nullptr) return std::nullopt;
  uint64_t progress = track_->progress;
  while (begun_in(progress) <= step) {
    // Under a hook that sends nothing, a rank can be many steps behind. It needs the last switch's
    // step, so that is kept, and there is no other switch until all have made that one.
    if (is_switch(progress)) raise_word(track_->last_switch, progress);
    const Generation last = generation_in(progress);
    const bool all_follow = last == generation_ && track_->adoptions == switches_ * ranks_;
    const Generation next = all_follow ? board_.agenda.load().committed : last;
    const uint64_t decided = progress_of(step + 1, next, next != last);
    if (track_->progress.compare_exchange_weak(progress, decided)) progress = decided;
  }

  if (generation_in(progress) == generation_) return std::nullopt;
  if (!is_switch(progress)) progress = track_->last_switch;
  if (begun_in(progress) > step + 1) return std::nullopt;
  generation_ = generation_in(progress);
  ++switches_;
  ++track_->adoptions;
  return generation_;
}

}  // namespace ddpd::switching
