#pragma once

#include "comm/transport/shm_transport.hpp"

namespace ddpd {

/// An allreduce over several hosts, in which the data crosses the network once for each host.
///
/// A host's ranks sum into its first rank, the leader, through shared memory. The leaders sum among
/// themselves, and each broadcasts the result to its host. Hosts may have any number of ranks.
class TwoLevels final : public AllReducer {
 public:
  /// Each is in transit while the next is being summed on its host. It takes 17 ms at 1 Gbit/s.
  static constexpr size_t kChunkBytes = 2 << 20;

  /// `leaders` is null except on a leader.
  TwoLevels(std::unique_ptr<ShmTransport> host, std::unique_ptr<Transport> leaders)
      : leaders_(std::move(leaders)), host_(std::move(host)) {}

  std::string_view name() const override { return "two_level"; }
  void set_timeout(std::chrono::milliseconds timeout);

  CompressionStats lossy_all_reduce(DType type, void* data, size_t count, double scale,
                                    const LossySum& sum) override;
  void add_counts_of_host(std::span<float> counts) override;

 private:
  void do_all_reduce(DType type, void* data, size_t count, double scale,
                     const Inspect& inspect) override;

  std::unique_ptr<Transport> leaders_;  // destroyed last, since that may wait for the network
  std::unique_ptr<ShmTransport> host_;
};

}  // namespace ddpd
