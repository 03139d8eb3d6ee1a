#include "metrics/export/region_reader.hpp"

#include <cmath>
#include <optional>

#include "common/text.hpp"

namespace ddpd {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

std::optional<SeriesKey> key_of(const region::Identity& identity, bool is_histogram) {
  const uint32_t number = identity.family_plus_one.load(std::memory_order_acquire) - 1;
  if (number >= kFamilies.size()) return std::nullopt;
  const FamilyInfo& info = kFamilies[number];
  if ((info.storage == Storage::kHistogram) != is_histogram) return std::nullopt;

  SeriesKey key{static_cast<Family>(number)};
  for (size_t i = 0; i < kMaxLabels && !info.labels[i].empty(); ++i) {
    auto copy = identity.labels[i];
    copy.back() = '\0';
    key.labels[i] = as_utf8(copy.data());
  }
  return key;
}

// Learns the identities of slots that are new since the last time.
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

void raise_to(Distribution& highest, const region::Histogram& shared) {
  for (size_t i = 0; i < buckets::kCount; ++i) {
    highest.counts[i] =
        std::max(highest.counts[i], shared.counts[i].load(std::memory_order_acquire));
  }
  highest.sum = std::max(highest.sum, shared.sum.load(kRelaxed));
  highest.min = std::min(highest.min, ~shared.inverted_min.load(kRelaxed));
  highest.max = std::max(highest.max, shared.max.load(kRelaxed));
  // No sum of real squares comes near this, and adding such values cannot reach infinity.
  if (const double squares = shared.sum_of_squares.load(kRelaxed); squares < 1e100) {
    highest.sum_of_squares = std::max(highest.sum_of_squares, squares);
  }
}

}  // namespace

RegionReader::RegionReader() { region_->magic.store(region::kMagic); }

Measurements RegionReader::read() {
  discover(region_->histograms, region_->histograms_used.load(), histograms_);
  discover(region_->scalars, region_->scalars_used.load(), scalars_);
  dropped_ = std::max(dropped_, region_->series_dropped.load());

  Measurements result{.series_dropped = dropped_,
                      .progress_unix_ns = region_->progress_unix_ns.load(),
                      .milestones = region_->milestones.load()};
  for (auto& [index, slot] : histograms_) {
    raise_to(slot.highest, region_->histograms[index]);
    result.histograms[slot.key] += slot.highest;
  }
  for (auto& [index, slot] : scalars_) {
    const uint64_t value = region_->scalars[index].value.load(kRelaxed);
    uint64_t& total = result.scalars[slot.key];
    if (info_of(slot.key.family).storage == Storage::kGauge) {
      if (value != 0) total = value;  // a slot that lost the race for its identity stays at zero
    } else {
      slot.highest = std::max(slot.highest, value);
      total = saturating_sum(total, slot.highest);
    }
  }
  return result;
}

}  // namespace ddpd
