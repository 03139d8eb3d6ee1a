#include "comm/transport/shm_transport.hpp"

#include <algorithm>
#include <array>

namespace ddpd {
namespace {

// The least that is worth waking a thread for. ATen's copy uses the same amount of float32.
constexpr size_t kMinBytesPerChannel = 128 << 10;

constexpr uint64_t kAllToAllSignature = UINT64_MAX;
constexpr uint64_t kAllGatherSignature = UINT64_MAX - 1;
constexpr uint64_t kBroadcastSignature = UINT64_MAX - 2;

template <typename Span>
Span part_of(Span whole, size_t index, size_t part_bytes) {
  const size_t first = std::min(whole.size(), index * part_bytes);
  return whole.subspan(first, std::min(part_bytes, whole.size() - first));
}

}  // namespace

ShmTransport::ShmTransport(std::shared_ptr<SharedMemory> memory, size_t rank, const Layout& layout)
    : Transport(rank, layout.group_ranks.size()), memory_(std::move(memory)) {
  for (size_t index = 0; index < layout.channels; ++index)
    channels_.emplace_back(memory_->data() + (layout.bytes() / layout.channels * index), rank,
                           layout);
}

void ShmTransport::do_all_reduce(DType type, void* data, size_t count, double scale,
                                 const Inspect& inspect) {
  const Bytes values(static_cast<std::byte*>(data), count * size_of(type));
  const std::array parts{ScatteredBytes::whole(values)};
  all_reduce_parts(type, ScatteredBytes(parts), scale, inspect, nullptr);
}

void ShmTransport::start_all_reduce(DType type, void* data, size_t count) {
  all_reduce(type, data, count, 1);
}

void ShmTransport::all_reduce_parts(DType type, ScatteredBytes values, double scale,
                                    const Inspect& inspect, ParallelFor parallel_for) {
  run({type, values, scale, inspect, ShmSum::Receivers::kAll, timeout()}, parallel_for);
}

void ShmTransport::reduce(DType type, Bytes values, double scale, const Inspect& inspect) {
  const std::array parts{ScatteredBytes::whole(values)};
  run({type, ScatteredBytes(parts), scale, inspect, ShmSum::Receivers::kFirstRank, timeout()},
      nullptr);
}

// The lowest unfinished channel is being run on every rank, so no mix of threads can deadlock.
void ShmTransport::run(const ShmSum& sum, ParallelFor parallel_for) {
  const size_t bytes = sum.values.size();
  const size_t count = std::clamp<size_t>(bytes / kMinBytesPerChannel, 1, channels_.size());
  const size_t share = bytes / count / ShmChannel::kAlignment * ShmChannel::kAlignment;
  const auto run_channel = [&](size_t index) {
    Channel& channel = channels_[index];
    sum.run(channel.slots, index * share, index + 1 == count ? bytes : (index + 1) * share,
            channel.terms);
  };
  if (parallel_for != nullptr && count > 1) return parallel_for(count, run_channel);
  for (size_t index = 0; index < count; ++index) run_channel(index);
}

void ShmTransport::broadcast(Bytes bytes) {
  ShmChannel& channel = channels_.front().slots;
  for (size_t index = 0; size() > 1 && index * channel.slot_bytes() < bytes.size(); ++index) {
    const Bytes part = part_of(bytes, index, channel.slot_bytes());
    if (rank() == 0) copy_bytes({channel.slot(0, 0), part.size()}, part);
    channel.pass_round(kBroadcastSignature, /*has_more=*/false, timeout());
    if (rank() != 0) copy_bytes(part, {channel.slot(0, 1), part.size()});
  }
}

void ShmTransport::start_all_to_all(std::span<const ConstBytes> out, std::span<const Bytes> in) {
  ShmChannel& channel = channels_.front().slots;
  const size_t piece_bytes = channel.piece_bytes();
  for (size_t index = 0, more = 1; more != 0; ++index) {
    bool has_more = false;
    for (size_t peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const ConstBytes part = part_of(out[peer], index, piece_bytes);
      copy_bytes({channel.slot(rank(), 0) + (peer * piece_bytes), piece_bytes}, part);
      has_more = has_more || out[peer].size() > (index + 1) * piece_bytes;
    }
    more = channel.pass_round(kAllToAllSignature, has_more, timeout()) ? 1 : 0;
    for (size_t peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const Bytes part = part_of(in[peer], index, piece_bytes);
      copy_bytes(part, {channel.slot(peer, 1) + (rank() * piece_bytes), part.size()});
    }
  }
}

void ShmTransport::start_all_gather(ConstBytes out, std::span<const Bytes> in) {
  ShmChannel& channel = channels_.front().slots;
  const size_t slot_bytes = channel.slot_bytes();
  for (size_t index = 0, more = 1; more != 0; ++index) {
    copy_bytes({channel.slot(rank(), 0), slot_bytes}, part_of(out, index, slot_bytes));
    const bool has_more = out.size() > (index + 1) * slot_bytes;
    more = channel.pass_round(kAllGatherSignature, has_more, timeout()) ? 1 : 0;
    for (size_t peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const Bytes part = part_of(in[peer], index, slot_bytes);
      copy_bytes(part, {channel.slot(peer, 1), part.size()});
    }
  }
}

}  // namespace ddpd
