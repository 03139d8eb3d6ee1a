#pragma once

#include <chrono>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>

#include "comm/transport/all_reducer.hpp"

namespace ddpd {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// The values of a hook's `transport` option.
enum class TransportKind { kAuto, kShm, kProcessGroup };

/// `to` must be large enough.
inline void copy_bytes(Bytes to, ConstBytes from) {
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

/// Thrown when another rank has gone. protocol/peer_error.hpp looks for this message.
class LostPeer : public std::runtime_error {
 public:
  explicit LostPeer(const std::string& detail)
      : std::runtime_error("ddpd: lost a peer: " + detail) {}
};

/// Collectives on host memory, in which all ranks take the same part. One thread at a time uses it.
class Transport : public AllReducer {
 public:
  Transport(size_t rank, size_t size) : rank_(rank), size_(size) {}

  size_t rank() const { return rank_; }
  size_t size() const { return size_; }

  /// How long one wait for the other ranks may take.
  std::chrono::milliseconds timeout() const { return timeout_; }
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }

  CompressionStats lossy_all_reduce(DType /*type*/, void* /*data*/, size_t /*count*/, double scale,
                                    const LossySum& sum) final {
    return sum(*this, scale);
  }

  /// Starts an unscaled all_reduce(). The values must stay valid until the matching finish().
  virtual void start_all_reduce(DType type, void* data, size_t count) = 0;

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
  size_t rank_;
  size_t size_;
  std::chrono::milliseconds timeout_ = std::chrono::minutes(30);
};

}  // namespace ddpd
