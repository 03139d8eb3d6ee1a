// The time that this process has spent blocked on other ranks.
#include <algorithm>

#include "metrics/record/internal.hpp"
#include "metrics/record/series.hpp"

namespace {

constinit std::atomic<uint64_t> counted_until{0};
constinit std::atomic<uint64_t> waited{0};

}  // namespace

void ddpd_note_wait(const char* source, uint64_t from_ns, uint64_t to_ns) {
  uint64_t until = counted_until.load();
  while (until < to_ns && !counted_until.compare_exchange_weak(until, to_ns)) {
  }
  const uint64_t fresh = to_ns - std::min(to_ns, std::max(from_ns, until));
  waited.fetch_add(fresh);
  ddpd::Series(ddpd::Family::kCommWait, {source}).add(fresh);
}

uint64_t ddpd_waited_ns() { return waited.load(); }
