// The part of the C ABI that brings in a device's clock, and the thread that reads it.
#include <cstdio>
#include <cstring>
#include <thread>

#include "metrics/meter/abi.h"
#include "metrics/meter/cuda_clock.hpp"
#include "metrics/meter/process.hpp"
#include "metrics/meter/watcher.hpp"

namespace ddpd::meter {
namespace {

constexpr std::chrono::milliseconds kReadEvery{20};
constexpr int kReadsAtExit = 50;
constexpr size_t kMostOpenSpans = 1 << 15;

// Its two ends may be on different streams, and be read in either order.
struct DeviceSpan {
  Series series;
  std::array<std::optional<uint64_t>, 2> ends;
};

struct Reading {
  std::atomic<bool> is_on = false;
  std::mutex reading;  // which is kept from the exit on, when the driver is about to go
  std::mutex spans_mutex;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<DeviceSpan>> spans;
};

Reading& reading() {
  static auto* const only = new Reading;
  return *only;
}

void read_the_rest() {
  if (process().owner != ::getpid()) return;
  reading().reading.lock();
  for (int i = 0; process().sequencer.replay() && i < kReadsAtExit; ++i)
    std::this_thread::sleep_for(kReadEvery);
}

void start_reading(std::unique_ptr<DeviceClock> clock) {
  const bool has_thread = run_in_background("ddpd-events", [] {
    for (;; std::this_thread::sleep_for(kReadEvery)) {
      const std::scoped_lock lock(reading().reading);
      process().sequencer.replay();
    }
  });
  if (!has_thread) throw std::runtime_error("no thread can be started");
  process().sequencer.use(std::move(clock));
  reading().is_on = true;
  std::atexit(read_the_rest);
}

void post_end(std::shared_ptr<DeviceSpan> span, size_t end) {
  process().sequencer.post(Sequencer::kAside, [span = std::move(span), end](uint64_t at) {
    span->ends[end] = at;
    const auto [from, to] = span->ends;
    if (from && to) span->series.observe(*to - std::min(*from, *to));
  });
}

}  // namespace
}  // namespace ddpd::meter

void ddpd_use_device(const char* type, int index) try {
  static std::atomic_flag has_tried;
  if (!ddpd::meter::process().meter || has_tried.test_and_set()) return;
  if (std::strcmp(type, "cuda") != 0) throw std::runtime_error("ddpd can read only CUDA's");
  ddpd::meter::start_reading(ddpd::meter::make_cuda_clock(index));
} catch (const std::exception& error) {
  ::dprintf(
      STDERR_FILENO,
      "ddpd: warning: durations are taken by the host's clock and not by that of %s:%d, so they "
      "cover launching the work, not running it: %s\n",
      type, index, error.what());
}

int ddpd_device_span_start(const char* type, const char* key, const char* name) {
  using namespace ddpd::meter;
  const std::scoped_lock lock(reading().spans_mutex);
  // The recorder takes over where spans are never ended, and reports that.
  if (!reading().is_on || reading().spans.size() >= kMostOpenSpans) return 0;
  post_end(reading().spans[{type, key}] = std::make_shared<DeviceSpan>(
               DeviceSpan{{ddpd::Family::kSpanDuration, {type, name}}}),
           0);
  return 1;
}

void ddpd_device_span_end(const char* type, const char* key) {
  using namespace ddpd::meter;
  const std::scoped_lock lock(reading().spans_mutex);
  if (auto open = reading().spans.extract({type, key})) post_end(std::move(open.mapped()), 1);
}
