#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "comm/kernels/kernels.hpp"

namespace ddpd {

class Transport;

/// Is shown the pieces of a reduction in which this rank's own values may not all be finite. The
/// kernels notice that in passing, so finite values cost no further pass over memory. A piece may
/// already be scaled, or summed: its own bad values are then still there.
///
/// `first` is the piece's index in the whole, and `values` its address. Several threads may call
/// it at once.
using Inspect = std::function<void(size_t first, size_t count, const void* values)>;

struct CompressionStats {
  size_t sent_bytes = 0;
  CompressionError error;
  bool is_active = true;
  bool is_finite = true;  // the same on all ranks
};

/// Sums dense values in host memory over the ranks of one model. All ranks make the same calls in
/// the same order, and get the same bits. After a call has thrown, it can only be destroyed.
class AllReducer {
 public:
  /// Replaces the values by an approximate sum of values × `scale` over the ranks of `transport`.
  using LossySum = std::function<CompressionStats(Transport& transport, double scale)>;

  AllReducer() = default;
  AllReducer(const AllReducer&) = delete;
  AllReducer& operator=(const AllReducer&) = delete;
  virtual ~AllReducer() = default;

  /// The start of the `op` label.
  virtual std::string_view name() const = 0;

  /// Replaces `data` by the sum over ranks of data × that rank's scale.
  void all_reduce(DType type, void* data, size_t count, double scale, const Inspect& inspect = {}) {
    do_all_reduce(type, data, count, scale, inspect);
  }

  /// As all_reduce(), but `sum`, which works on `data`, does the part that compression helps. With
  /// two levels, it runs only on the first rank of each host, and the others get that rank's
  /// statistics.
  virtual CompressionStats lossy_all_reduce(DType type, void* data, size_t count, double scale,
                                            const LossySum& sum) = 0;

  /// On a rank that will run a LossySum, adds the `counts` of the other ranks that it sums for.
  virtual void add_counts_of_host(std::span<float> /*counts*/) {}

 private:
  virtual void do_all_reduce(DType type, void* data, size_t count, double scale,
                             const Inspect& inspect) = 0;
};

}  // namespace ddpd
