#include "metrics/meter/event_reader.hpp"

#include <stdexcept>
#include <thread>

#include "metrics/meter/cuda_events.hpp"
#include "metrics/meter/heartbeat.hpp"
#include "metrics/meter/process.hpp"

namespace ddpd::meter {
namespace {

constexpr std::chrono::milliseconds kPollInterval{20};
constexpr int kPollsAtExit = 50;
constexpr uint64_t kBlockedAfterNs = 500'000'000;

struct Reader {
  std::timed_mutex polling;  // locked for good at exit, since the driver is about to be unloaded
  std::atomic<uint64_t> polling_since = 0;
  bool was_blocked = false;
};

static_assert(std::is_trivially_destructible_v<Reader>, "its thread outlives the statics");
constinit Reader reader;

[[noreturn]] void read_events() {
  allow_queries_during_capture();
  for (;; std::this_thread::sleep_for(kPollInterval)) {
    const std::scoped_lock lock(reader.polling);
    reader.polling_since = monotonic_ns();
    process().events.replay();
    reader.polling_since = 0;
  }
}

void drain_at_exit() {
  if (process().owner != ::getpid()) return;
  for (int i = 0; i < kPollsAtExit && !process().events.is_empty(); ++i)
    std::this_thread::sleep_for(kPollInterval);
  std::ignore = reader.polling.try_lock_for(kPollsAtExit * kPollInterval);
}

}  // namespace

void start_event_reader(std::unique_ptr<DeviceEvents> events) {
  if (!run_in_background("ddpd-events", read_events))
    throw std::runtime_error("no thread can be started");
  process().events.use(std::move(events));
  std::atexit(drain_at_exit);
}

void watch_event_reader() {
  const uint64_t began = reader.polling_since;
  const bool is_blocked = began != 0 && since(began, monotonic_ns()) > kBlockedAfterNs;
  if (!is_blocked && !reader.was_blocked) return;
  reader.was_blocked = is_blocked;
  Process& own = process();
  const std::scoped_lock lock(own.events.mutex());
  if (own.profiler) own.profiler->publish(is_blocked ? &own.host : nullptr);
}

}  // namespace ddpd::meter
