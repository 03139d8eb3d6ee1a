#pragma once

#include <algorithm>

#include "comm/transport/transport.hpp"

namespace ddpd {

/// A view of one array whose parts need not be adjacent in memory.
class ScatteredBytes {
 public:
  struct Part {
    std::byte* data;
    size_t begin;  // its offsets in the whole array
    size_t end;
  };

  static Part whole(Bytes bytes) { return {bytes.data(), 0, bytes.size()}; }

  /// Each part begins where the one before it ends.
  explicit ScatteredBytes(std::span<const Part> parts) : parts_(parts) {}

  size_t size() const { return parts_.empty() ? 0 : parts_.back().end; }

  /// Calls use(offset, bytes) for each contiguous run from offset `begin` up to `end`.
  template <typename Use>
  void for_each_run(size_t begin, size_t end, const Use& use) const {
    for (auto part = std::ranges::upper_bound(parts_, begin, {}, &Part::end); begin < end; ++part) {
      const size_t length = std::min(end, part->end) - begin;
      if (length > 0) use(begin, Bytes(part->data + (begin - part->begin), length));
      begin += length;
    }
  }

 private:
  std::span<const Part> parts_;
};

}  // namespace ddpd
