#include "hooks/algorithms/sparse_rows.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace ddpd {

size_t RowMerger::plan(std::span<const Rows> lists, RowShape shape) {
  shape_ = shape;
  collect(lists, 0, 1);
  return sort();
}

void RowMerger::write(int64_t* numbers, std::byte* values) {
  constexpr size_t kLookAhead = 8;  // rows are read in an order that the processor cannot foresee
  constexpr size_t kCacheLine = 64;
  const Kernels& run = kernels();
  const size_t prefetched = std::min<size_t>(shape_.bytes(), 8 * kCacheLine);
  for (size_t i = 0; i < items_.size(); values += shape_.bytes()) {
    const uint64_t number = items_[i].number;
    terms_.clear();
    for (; i < items_.size() && items_[i].number == number; ++i) {
      terms_.push_back(items_[i].term);
      const auto* later =
          static_cast<const char*>(items_[std::min(i + kLookAhead, items_.size() - 1)].term.data);
      for (size_t at = 0; at < prefetched; at += kCacheLine) __builtin_prefetch(later + at);
    }
    *numbers++ = static_cast<int64_t>(number);
    run.sum(shape_.type, values, nullptr, terms_.data(), terms_.size(), shape_.width);
  }
}

void RowMerger::shard(const Rows& rows, RowShape shape, std::span<PackedRows> shards) {
  shape_ = shape;
  for (size_t i = 0; i < shards.size(); ++i) {
    collect({&rows, 1}, i, shards.size());
    shards[i].resize(sort(), shape);
    write(shards[i].numbers(), shards[i].values());
  }
}

void RowMerger::collect(std::span<const Rows> lists, size_t shard, size_t shards) {
  items_.clear();
  for (const Rows& list : lists) {
    for (size_t i = 0; i < list.numbers.size(); ++i) {
      const auto number = static_cast<uint64_t>(list.numbers[i]);
      if (shards > 1 && number % shards != shard) continue;
      items_.push_back({number, {list.values + (i * shape_.bytes()), list.scale}});
    }
  }
}

// A radix sort, which is stable, and takes only as many passes as the numbers have digits.
size_t RowMerger::sort() {
  constexpr unsigned kDigitBits = 11;
  constexpr uint64_t kDigitMask = (1U << kDigitBits) - 1;
  uint64_t used_bits = 0;
  for (const Item& item : items_) used_bits |= item.number;
  spare_.resize(items_.size());
  for (unsigned shift = 0; shift < 64 && (used_bits >> shift) != 0; shift += kDigitBits) {
    std::array<size_t, kDigitMask + 1> next{};
    for (const Item& item : items_) ++next[(item.number >> shift) & kDigitMask];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), size_t{0});
    for (const Item& item : items_) spare_[next[(item.number >> shift) & kDigitMask]++] = item;
    items_.swap(spare_);
  }
  size_t distinct = items_.empty() ? 0 : 1;
  for (size_t i = 1; i < items_.size(); ++i)
    distinct += items_[i].number != items_[i - 1].number ? 1 : 0;
  return distinct;
}

std::pair<RowMerger&, size_t> SparseSum::run(Transport& transport, const Rows& mine,
                                             RowShape shape) {
  const size_t ranks = transport.size();
  by_rank_.resize(ranks);
  counts_.resize(2 * ranks);
  inboxes_.resize(ranks);
  lists_.resize(ranks);
  PackedRows& own = by_rank_[transport.rank()];
  merger_.merge({&mine, 1}, shape, own);
  sent_bytes_ = own.bytes().size();

  const std::array<uint64_t, 2> count_and_bytes{own.count(), shape.bytes()};
  for (size_t r = 0; r < ranks; ++r)
    inboxes_[r] = std::as_writable_bytes(std::span(&counts_[2 * r], 2));
  transport.gather(std::as_bytes(std::span(count_and_bytes)), inboxes_);
  for (size_t r = 0; r < ranks; ++r) {
    if (r != transport.rank()) {
      if (counts_[(2 * r) + 1] != shape.bytes()) {
        throw std::runtime_error(
            "ddpd: ranks are reducing sparse gradients with rows of different sizes");
      }
      by_rank_[r].resize(counts_[2 * r], shape);
    }
    inboxes_[r] = by_rank_[r].bytes();
    lists_[r] = by_rank_[r].view();
  }
  transport.gather(own.bytes(), inboxes_);
  return {merger_, merger_.plan(lists_, shape)};
}

}  // namespace ddpd
