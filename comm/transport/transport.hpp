#pragma once

#include <chrono>
#include <cstring>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "comm/kernels/kernels.hpp"

namespace ddpd {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// The values of a hook's `transport` option.
enum class TransportKind { kAuto, kShm, kProcessGroup };

/// `to` must be large enough.
inline void copy_bytes(Bytes to, ConstBytes from) {
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

/// Is shown the pieces of a reduction in which this rank's own values may not all be finite. The
/// kernels notice that in passing, so finite values cost no further pass over memory. A piece may
/// already be scaled, or summed: its own bad values are then still there.
using Inspect = std::function<void(size_t first, size_t count)>;

/// Thrown when another rank has gone. protocol/peer_error.hpp looks for this message.
class LostPeer : public std::runtime_error {
 public:
  explicit LostPeer(const std::string& detail)
      : std::runtime_error("ddpd: lost a peer: " + detail) {}
};

/// Collectives on host memory, among the ranks of one model. One thread makes, uses and
/// destroys it, and all ranks make the same calls in the same order. After a call has thrown, it
/// can only be destroyed.
class Transport {
 public:
  Transport(size_t rank, size_t size) : rank_(rank), size_(size) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  size_t rank() const { return rank_; }
  size_t size() const { return size_; }

  /// How long one wait for the other ranks may take.
  std::chrono::milliseconds timeout() const { return timeout_; }
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }

  /// The first word of the `op` label.
  virtual std::string_view name() const = 0;

  /// Replaces `data` by the sum over ranks of data × that rank's scale. All ranks get the same
  /// bits.
  void all_reduce(DType type, void* data, size_t count, double scale, const Inspect& inspect = {}) {
    do_all_reduce(type, data, count, scale, inspect);
  }

  /// Starts to send out[r] to rank r, and to receive in[r] from it. This rank's own entries are not
  /// touched. Several calls may be in progress. The bytes must stay valid until the matching
  /// finish(), but the lists need not.
  virtual void start_all_to_all(std::span<const ConstBytes> out, std::span<const Bytes> in) = 0;

  /// Like start_all_to_all(), but sends the same bytes to every rank.
  virtual void start_all_gather(ConstBytes out, std::span<const Bytes> in) = 0;

  /// Waits for the oldest operation that was started and has not been finished.
  virtual void finish() = 0;

  void all_gather(ConstBytes out, std::span<const Bytes> in) {
    start_all_gather(out, in);
    finish();
  }

 private:
  virtual void do_all_reduce(DType type, void* data, size_t count, double scale,
                             const Inspect& inspect) = 0;

  size_t rank_;
  size_t size_;
  std::chrono::milliseconds timeout_ = std::chrono::minutes(30);
};

}  // namespace ddpd
