// Maps the daemon's region when the library is loaded, and writes the region's header.
#include <cstdio>
#include <cstdlib>

#include "metrics/record/internal.hpp"
#include "metrics/record/series.hpp"
#include "protocol/inherited_memory.hpp"
#include "protocol/job_variable.hpp"
#include "protocol/variables.hpp"

namespace ddpd::recorder {

region::Region* attached = nullptr;

namespace {

region::Region* find_region(const char* address) {
  auto* mapped = static_cast<region::Region*>(map_inherited(address, sizeof(region::Region)));
  return mapped != nullptr && mapped->magic.load() == region::kMagic ? mapped : nullptr;
}

void forget_failure() {
  attached->failed_monotonic_ns.store(0, std::memory_order_relaxed);
  attached->script.ended_monotonic_ns.store(0, std::memory_order_relaxed);
  attached->script.peer_error.store(PeerError::kNone, std::memory_order_relaxed);
  attached->script.exception[0] = '\0';
}

[[gnu::constructor]] void attach() {
  const auto address = job_variable(variable::kRegion);
  if (!address) return;
  attached = find_region(address->c_str());
  if (attached == nullptr) {
    ::dprintf(STDERR_FILENO,
              "ddpd: warning: this process records no metrics: the daemon's memory (%s=%s) is out "
              "of reach, or belongs to another version of ddpd\n",
              variable::kRegion, address->c_str());
  }
}

}  // namespace
}  // namespace ddpd::recorder

using ddpd::recorder::attached;

int ddpd_attached() { return attached != nullptr ? 1 : 0; }

void* ddpd_progress() { return attached != nullptr ? &attached->progress : nullptr; }

void ddpd_note_progress() {
  if (attached == nullptr) return;
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  attached->progress_unix_ns.store((now.tv_sec * 1'000'000'000) + now.tv_nsec,
                                   std::memory_order_relaxed);
  ddpd::recorder::forget_failure();  // the worker lives on
}

void ddpd_note_failure() {
  uint64_t never = 0;
  if (attached != nullptr)
    attached->failed_monotonic_ns.compare_exchange_strong(never, ddpd::monotonic_ns());
}

void ddpd_note_milestone(uint32_t milestone) {
  if (attached == nullptr) return;
  attached->milestones.fetch_or(milestone);
  ddpd::recorder::forget_failure();  // a wrapper has continued after a failed command
}

int ddpd_has_milestone(uint32_t milestone) {
  return attached != nullptr && (attached->milestones & milestone) != 0 ? 1 : 0;
}

int ddpd_open_inherited(const char* address) { return ddpd::open_inherited(address, 0); }
