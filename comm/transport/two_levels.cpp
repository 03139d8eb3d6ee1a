#include "comm/transport/two_levels.hpp"

namespace ddpd {

void TwoLevels::set_timeout(std::chrono::milliseconds timeout) {
  host_->set_timeout(timeout);
  if (leaders_) leaders_->set_timeout(timeout);
}

void TwoLevels::do_all_reduce(DType type, void* data, size_t count, double scale,
                              const Inspect& inspect) {
  const size_t width = size_of(type);
  const Bytes all(static_cast<std::byte*>(data), count * width);
  const auto chunk_at = [&](size_t offset) {
    return all.subspan(offset, std::min(kChunkBytes, all.size() - offset));
  };

  for (size_t offset = 0; offset < all.size(); offset += kChunkBytes) {
    const Bytes chunk = chunk_at(offset);
    host_->reduce(type, chunk, scale, [&](size_t first, size_t length, const void* values) {
      if (inspect) inspect((offset / width) + first, length, values);
    });
    if (leaders_) leaders_->start_all_reduce(type, chunk.data(), chunk.size() / width);
  }
  for (size_t offset = 0; offset < all.size(); offset += kChunkBytes) {
    if (leaders_) leaders_->finish();
    host_->broadcast(chunk_at(offset));
  }
}

CompressionStats TwoLevels::lossy_all_reduce(DType type, void* data, size_t count, double scale,
                                             const LossySum& sum) {
  const Bytes all(static_cast<std::byte*>(data), count * size_of(type));
  host_->reduce(type, all, scale);
  CompressionStats stats;
  if (leaders_) stats = sum(*leaders_, 1);
  host_->broadcast(std::as_writable_bytes(std::span(&stats, 1)));
  host_->broadcast(all);
  return stats;
}

void TwoLevels::add_counts_of_host(std::span<float> counts) {
  host_->reduce(DType::kFloat32, std::as_writable_bytes(counts), 1);
}

}  // namespace ddpd
