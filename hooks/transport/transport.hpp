#pragma once

#include <chrono>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "hooks/kernels/kernels.hpp"

namespace ddpd {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// The `transport` option.
enum class Route { kAuto, kShm, kProcessGroup };

/// `to` must be large enough.
inline void copy_bytes(Bytes to, ConstBytes from) {
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

/// The daemon looks for this phrase, to tell a victim from the rank that failed first.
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

  /// Replaces `data` by the sum over ranks of data × that rank's scale: the same bits on all.
  virtual void sum(Scalar type, void* data, size_t count, double scale) = 0;

  /// Starts to send out[r] to rank r and to fill in[r] from it. This rank's own entries are left
  /// alone. Several may be under way; the bytes, but not the lists, must last until its finish().
  virtual void start_exchange(std::span<const ConstBytes> out, std::span<const Bytes> in) = 0;

  /// The same, with the same bytes for everybody.
  virtual void start_gather(ConstBytes out, std::span<const Bytes> in) = 0;

  /// Waits for the oldest that was started.
  virtual void finish() = 0;

  void gather(ConstBytes out, std::span<const Bytes> in) {
    start_gather(out, in);
    finish();
  }

 private:
  size_t rank_;
  size_t size_;
  std::chrono::milliseconds timeout_ = std::chrono::minutes(30);
};

}  // namespace ddpd
