#include "comm/transport/barrier.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <optional>
#include <system_error>

#include "comm/transport/transport.hpp"

namespace ddpd {
namespace {

using Clock = std::chrono::steady_clock;

constexpr timespec kPeerCheckInterval{0, 100'000'000};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

bool is_held(pthread_mutex_t& liveness) {
  const int status = ::pthread_mutex_trylock(&liveness);
  if (status == EOWNERDEAD) ::pthread_mutex_consistent(&liveness);
  if (status == EOWNERDEAD || status == 0) ::pthread_mutex_unlock(&liveness);
  return status == EBUSY;
}

}  // namespace

// These are aligned to 128 bytes, because processors fetch cache lines in pairs.
struct alignas(128) Barrier::Counters {
  std::atomic<uint32_t> arrivals;
  std::atomic<uint32_t> sleepers;
  std::atomic<uint32_t> first_lost_plus_one;  // so that ranks that leave later are not blamed
};

struct alignas(128) Barrier::Member {
  pthread_mutex_t liveness;
  std::atomic<uint32_t> target;
};

size_t Barrier::bytes_for(size_t ranks) { return sizeof(Counters) + (ranks * sizeof(Member)); }

Barrier::Barrier(std::byte* memory, size_t rank, std::span<const int> group_ranks,
                 std::chrono::microseconds spin)
    : counters_(reinterpret_cast<Counters*>(memory)),
      members_(reinterpret_cast<Member*>(memory + sizeof(Counters))),
      rank_(rank),
      group_ranks_(group_ranks),
      spin_(spin) {
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  const int status = ::pthread_mutex_init(&members_[rank].liveness, &attributes);
  ::pthread_mutexattr_destroy(&attributes);
  if (status != 0)
    throw std::system_error(status, std::generic_category(), "cannot make a robust mutex");
  ::pthread_mutex_lock(&members_[rank].liveness);
}

Barrier::~Barrier() { ::pthread_mutex_unlock(&members_[rank_].liveness); }

void Barrier::arrive_and_wait(std::chrono::milliseconds timeout) {
  target_ += group_ranks_.size();
  members_[rank_].target.store(target_, std::memory_order_relaxed);
  // Both this and sleep() write one counter and then read the other, in sequential consistency. So
  // either the last to arrive sees the sleeper, or the sleeper sees that arrival.
  if (counters_->arrivals.fetch_add(1) + 1 == target_) {
    if (counters_->sleepers.load() != 0)
      ::syscall(SYS_futex, &counters_->arrivals, FUTEX_WAKE, INT_MAX);
  } else if (!spin()) {
    sleep(timeout);
  }
}

// Faster ranks may already have arrived at the next barrier.
bool Barrier::is_open(uint32_t arrivals) const {
  return static_cast<int32_t>(arrivals - target_) >= 0;
}

bool Barrier::spin() const {
  constexpr int kPollsPerClockRead = 32;  // a read takes as long as the wait for a prompt peer
  if (spin_.count() == 0) return false;
  for (std::optional<Clock::time_point> end;;) {
    for (int poll = 0; poll < kPollsPerClockRead; ++poll, relax()) {
      if (is_open(counters_->arrivals.load(std::memory_order_acquire))) return true;
    }
    const auto now = Clock::now();
    if (!end) end = now + spin_;
    if (now >= *end) return false;
  }
}

void Barrier::sleep(std::chrono::milliseconds timeout) {
  const auto start = Clock::now();
  counters_->sleepers.fetch_add(1);
  for (uint32_t seen = 0; !is_open(seen = counters_->arrivals.load());) {
    if (::syscall(SYS_futex, &counters_->arrivals, FUTEX_WAIT, seen, &kPeerCheckInterval) != 0 &&
        errno != EAGAIN) {
      check_peers(std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start) >= timeout,
                  timeout);
    }
  }
  counters_->sleepers.fetch_sub(1);
}

void Barrier::check_peers(bool timed_out, std::chrono::milliseconds timeout) const {
  std::string late;
  for (size_t peer = 0; peer < group_ranks_.size(); ++peer) {
    if (peer == rank_) continue;
    // The order of these tests matters: a peer may pass this barrier and then leave normally.
    if (!is_held(members_[peer].liveness) && !is_open(counters_->arrivals.load())) {
      uint32_t first = 0;
      if (counters_->first_lost_plus_one.compare_exchange_strong(first, peer + 1)) first = peer + 1;
      throw LostPeer("rank " + std::to_string(group_ranks_[first - 1]) +
                     " of the model's group has gone");
    }
    if (members_[peer].target.load() != target_)
      late += (late.empty() ? "" : ", ") + std::to_string(group_ranks_[peer]);
  }
  if (timed_out && !is_open(counters_->arrivals.load())) {
    throw std::runtime_error("ddpd: timed out after " + std::to_string(timeout.count()) +
                             " ms, the group's timeout, waiting for the gradients of its rank " +
                             late);
  }
}

}  // namespace ddpd
