#pragma once

#include <deque>
#include <memory>

#include "comm/transport/shared_memory.hpp"
#include "comm/transport/shm_sum.hpp"

namespace ddpd {

/// Collectives among the processes of one host, through a fixed amount of shared memory.
///
/// It has a ShmChannel for each thread that a rank may use. A large sum is split among the channels
/// whether or not a rank runs them in parallel, so the ranks need not agree on that.
class ShmTransport final : public Transport {
 public:
  /// All ranks must have the same.
  struct Layout {
    std::vector<int> group_ranks;  // see ShmChannel
    bool oversubscribed = false;
    size_t channels = 1;

    /// The size of the memory that the ranks need.
    size_t bytes() const {
      return channels * ShmChannel::bytes_for(group_ranks.size(), oversubscribed);
    }
  };

  /// Calls `task` for each index below `count`, and rethrows its exception. Each thread that it
  /// uses must take its indices in rising order.
  using ParallelFor = void (*)(size_t count, const std::function<void(size_t)>& task);

  /// The thread that constructs it must also destroy it. No rank may start a collective before all
  /// have constructed theirs.
  ShmTransport(std::shared_ptr<SharedMemory> memory, size_t rank, const Layout& layout);

  std::string_view name() const override { return "shm"; }
  void start_all_reduce(DType type, void* data, size_t count) override;
  void start_all_to_all(std::span<const ConstBytes> out, std::span<const Bytes> in) override;
  void start_all_gather(ConstBytes out, std::span<const Bytes> in) override;
  void finish() override {}  // the start_ methods are synchronous

  /// all_reduce() for values in several parts. Other ranks may call all_reduce() for it.
  void all_reduce_parts(DType type, ScatteredBytes values, double scale, const Inspect& inspect,
                        ParallelFor parallel_for);

  /// As all_reduce(), but only rank 0 gets the sum. The others' values become meaningless.
  void reduce(DType type, Bytes values, double scale, const Inspect& inspect = {});

  /// Copies rank 0's `bytes` to the other ranks.
  void broadcast(Bytes bytes);

 private:
  struct Channel {
    Channel(std::byte* memory, size_t rank, const Layout& layout)
        : slots(memory, rank, layout.group_ranks, layout.oversubscribed),
          terms(layout.group_ranks.size()) {}

    ShmChannel slots;
    std::vector<Term> terms;
  };

  void do_all_reduce(DType type, void* data, size_t count, double scale,
                     const Inspect& inspect) override;
  void run(const ShmSum& sum, ParallelFor parallel_for);

  std::shared_ptr<SharedMemory> memory_;
  std::deque<Channel> channels_;
};

}  // namespace ddpd
