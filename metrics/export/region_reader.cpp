#include "metrics/export/region_reader.hpp"

#include <optional>

#include "common/text.hpp"

namespace ddpd {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// It takes a copy, since the worker may change the original at any time.
template <size_t Size>
std::string text_of(std::array<char, Size> copy) {
  copy.back() = '\0';
  return as_utf8(copy.data());
}

std::optional<SeriesKey> key_of(const region::Identity& identity, bool is_histogram) {
  const uint32_t number = identity.family_plus_one.load(std::memory_order_acquire) - 1;
  if (number >= kFamilies.size()) return std::nullopt;
  const FamilyInfo& info = kFamilies[number];
  if ((info.storage == Storage::kHistogram) != is_histogram) return std::nullopt;

  SeriesKey key{static_cast<Family>(number)};
  for (size_t i = 0; i < kMaxLabels && !info.labels[i].empty(); ++i)
    key.labels[i] = text_of(identity.labels[i]);
  return key;
}

// Copies the family and labels of each slot that is new since the last call.
template <typename Shared, size_t Limit, typename Known>
void discover(const std::array<Shared, Limit>& slots, uint32_t used, Known& known) {
  if (known.size() >= used) return;
  for (size_t i = 0; i < std::min<size_t>(used, Limit); ++i) {
    if (known.contains(i)) continue;
    if (auto key = key_of(slots[i].identity, std::is_same_v<Shared, region::Histogram>)) {
      known[i].key = std::move(*key);
    }
  }
}

void update_high_water_marks(Distribution& highest, const region::Histogram& shared) {
  for (size_t i = 0; i < buckets::kCount; ++i) {
    highest.counts[i] =
        std::max(highest.counts[i], shared.counts[i].load(std::memory_order_acquire));
  }
  highest.sum = std::max(highest.sum, shared.sum.load(kRelaxed));
  highest.min = std::min(highest.min, ~shared.inverted_min.load(kRelaxed));
  highest.max = std::max(highest.max, shared.max.load(kRelaxed));
  // Ignore a corrupt value. No real sum of squares nears 1e100, and sums of smaller values stay
  // finite.
  if (const double squares = shared.sum_of_squares.load(kRelaxed); squares < 1e100) {
    highest.sum_of_squares = std::max(highest.sum_of_squares, squares);
  }
}

}  // namespace

void RegionReader::read_steps(StepLog& log) {
  const region::Progress& progress = region_->progress;
  const uint64_t done = progress.steps.load(std::memory_order_acquire);
  const uint64_t fresh = done - std::min(done, std::exchange(steps_read_, done));
  // Skip the ring's oldest entries, which the worker may overwrite during the read.
  const uint64_t kept = std::min<uint64_t>(fresh, region::kKeptSteps * 7 / 8);
  constexpr uint64_t kMaxMissed = 1 << 24;  // a corrupt count must not wipe out the log
  const uint64_t first = log.end() + (fresh > kMaxMissed ? 0 : fresh - kept);
  for (uint64_t i = 0; i < kept; ++i) {
    Steps step{.count = 1};
    std::ranges::copy(progress.last_steps[(done - kept + i) % region::kKeptSteps], step.ns.begin());
    log.add(first + i, step);
  }
}

ProgressSample RegionReader::sample() const {
  const region::Progress& progress = region_->progress;
  ProgressSample sample{progress.beats, region_->progress_unix_ns, progress.wait};
  if (sample.wait.source > region::Source::kScript) sample.wait = {};
  for (size_t i = 0; i < progress.model_slots.size(); ++i) {
    const uint64_t model = progress.model_slots[i].model;
    if (model != 0) sample.positions[model] = progress.model_slots[i].position;
    if (i == sample.wait.model_slot) sample.awaited_model = model;
  }
  const region::AwaitedCollective& awaited = progress.collectives.awaited;
  if (const region::Op op = awaited.op; op != region::Op::kNone)
    sample.collective = {op, awaited.group, "", awaited.sequence, awaited.peer};
  for (const region::GroupSlot& slot : progress.collectives.group_slots) {
    const uint64_t group = slot.group;
    if (group == 0) continue;
    sample.groups[group] = {slot.rank, slot.size, slot.sequence, slot.last_ops};
    if (group == sample.collective.group) sample.collective.group_label = text_of(slot.label);
  }
  return sample;
}

Measurements RegionReader::read() {
  discover(region_->histograms, region_->histograms_used.load(), histograms_);
  discover(region_->scalars, region_->scalars_used.load(), scalars_);
  dropped_ = std::max(dropped_, region_->series_dropped.load());

  Measurements result{.series_dropped = dropped_,
                      .progress_unix_ns = region_->progress_unix_ns.load(),
                      .milestones = region_->milestones.load()};
  for (auto& [index, slot] : histograms_) {
    update_high_water_marks(slot.highest, region_->histograms[index]);
    result.histograms[slot.key] += slot.highest;
  }
  for (auto& [index, slot] : scalars_) {
    const uint64_t value = region_->scalars[index].value.load(kRelaxed);
    uint64_t& total = result.scalars[slot.key];
    if (info_of(slot.key.family).storage == Storage::kGauge) {
      // A slot stays at zero if another thread registered the same series first.
      if (value != 0) total = value;
    } else {
      slot.highest = std::max(slot.highest, value);
      total = saturating_sum(total, slot.highest);
    }
  }
  return result;
}

}  // namespace ddpd
