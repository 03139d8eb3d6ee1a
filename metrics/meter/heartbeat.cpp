// The heartbeat thread. It shows the daemon that this process runs, reports its memory and CPU
// time, and notices a request for stacks that Python cannot answer.
#include "metrics/meter/heartbeat.hpp"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>
#include <utility>

#include "metrics/meter/abi.h"
#include "metrics/meter/event_reader.hpp"
#include "metrics/meter/process.hpp"
#include "protocol/region.hpp"

namespace ddpd::meter {
namespace {

constexpr std::chrono::milliseconds kHeartbeatInterval{100};
constexpr int kBeatsToAnswer = 10;
constexpr uint64_t kBeatsPerUsage = 10;

struct StackRequests {
  std::atomic<uint32_t> taken = 0;  // the number of the latest that Python has acknowledged
  std::atomic<int> signal = 0;
  std::atomic<void (*)(int)> handler = nullptr;
  std::atomic<bool> is_interrupted = false;
};

constinit StackRequests requests;
constinit std::atomic<bool> has_heartbeat = false;

auto handler_of(int signal) {
  struct sigaction current{};
  ::sigaction(signal, nullptr, &current);
  return current.sa_handler;
}

// Raises the signal on this thread, unless its handler has changed. An interpreter that is exiting
// removes its handler, and the signal would then kill it.
void raise_here(int signal) {
  if (signal == 0 || handler_of(signal) != requests.handler) return;
  sigset_t only;
  ::sigemptyset(&only);
  ::sigaddset(&only, signal);
  ::pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  ::raise(signal);
  ::pthread_sigmask(SIG_BLOCK, &only, nullptr);
}

void report_usage() {
  static std::atomic<uint64_t> reported_ns = 0;
  timespec used{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  const uint64_t used_ns = (used.tv_sec * 1'000'000'000) + used.tv_nsec;
  Series(Family::kCpuTime, {}).add(since(reported_ns.exchange(used_ns), used_ns));
  int64_t total_pages = 0;
  int64_t resident_pages = 0;
  if (std::ifstream("/proc/self/statm") >> total_pages >> resident_pages)
    Series(Family::kResidentMemory, {}).set(static_cast<double>(resident_pages * ::getpagesize()));
}

region::ScriptStatus& script_status() {
  return *static_cast<region::ScriptStatus*>(ddpd_script_status());
}

[[noreturn]] void beat(region::Progress& progress) {
  uint32_t seen = script_status().stacks_request.wanted;
  for (int beats_left = 0;; std::this_thread::sleep_for(kHeartbeatInterval)) {
    if (progress.beats++ % kBeatsPerUsage == 0) report_usage();
    watch_event_reader();
    if (const uint32_t wanted = script_status().stacks_request.wanted; wanted != seen) {
      seen = wanted;
      beats_left = kBeatsToAnswer;
    } else if (beats_left > 0) {
      --beats_left;
      if (beats_left == 0 && requests.taken != seen) raise_here(requests.signal);
    }
  }
}

uint32_t due_requests() {
  const bool is_rank = has_heartbeat;
  if (!is_rank && ddpd_has_milestone(region::kBecameRank) != 0) return 0;
  const region::ScriptStatus& script = script_status();
  return (script.line_request.wanted != script.line_request.answered ? region::kLine : 0U) |
         (script.stacks_request.wanted != script.stacks_request.answered ? region::kStacks : 0U);
}

}  // namespace

bool run_in_background(const char* name, std::function<void()> work) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  bool has_started = true;
  try {
    std::thread([name, work = std::move(work)] {
      ::pthread_setname_np(::pthread_self(), name);
      work();
    }).detach();
  } catch (const std::system_error&) {
    has_started = false;
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return has_started;
}

}  // namespace ddpd::meter

// It does not start when the library is loaded, or a DataLoader's process would send heartbeats for
// a rank that is frozen.
void ddpd_start_heartbeat() {
  using ddpd::meter::has_heartbeat;
  auto* progress = static_cast<ddpd::region::Progress*>(ddpd_progress());
  if (progress == nullptr || has_heartbeat || has_heartbeat.exchange(true)) return;
  ddpd::meter::run_in_background("ddpd-heartbeat", [progress] { ddpd::meter::beat(*progress); });
}

void ddpd_start_rank() {
  ddpd::meter::Process& own = ddpd::meter::process();
  if (own.owner != ::getpid()) {
    own.owner = ::getpid();
    ddpd::meter::has_heartbeat = false;
  }
  ddpd_start_heartbeat();
}

uint32_t ddpd_await_request(int signal) {
  using ddpd::meter::requests;
  if (requests.handler == nullptr && signal != 0)
    requests.handler = ddpd::meter::handler_of(signal);
  requests.signal = signal;
  uint32_t due = 0;
  while (due == 0 && !requests.is_interrupted.exchange(false)) {
    std::this_thread::sleep_for(ddpd::meter::kHeartbeatInterval);
    if (ddpd_attached() != 0) due = ddpd::meter::due_requests();
  }
  return due;
}

void ddpd_interrupt_await() { ddpd::meter::requests.is_interrupted = true; }

void ddpd_take_stack_request() {
  ddpd::meter::requests.taken = ddpd::meter::script_status().stacks_request.wanted.load();
}
