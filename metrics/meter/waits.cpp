// The part of the C ABI that tells when a thread waits for other ranks, and for which collective.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "metrics/meter/abi.h"
#include "metrics/meter/process.hpp"

namespace ddpd::meter {
namespace {

using region::Source;
using CollectivePtr = std::shared_ptr<CollectiveProfiler::Collective>;

// What a handle points to.
struct Handle {
  CollectivePtr collective;
  bool is_on_device_clock = false;
};

// How a thread's call of ddpd_collective_enter() was posted.
enum class Entered : uint8_t { kNot, kOnSideStream, kInOtherWait, kAsWait };

struct ThreadState {
  uint64_t counted_waits = 0;  // a stack of bits for its open waits, each set if the wait counts
  Source outermost = Source::kNone;
  uint64_t entered = 0;  // a stack of Entered, with two bits for each
};
thread_local ThreadState this_thread;

// FSDP runs its collectives on side streams, and has the model's stream wait for an event. Such a
// wait is for the first collective that was launched there since the last wait of that source, or
// else for the same as that wait. The event queue's mutex guards this.
struct SideStreamCollective {
  CollectivePtr collective;
  bool was_awaited = true;
};

SideStreamCollective& side_stream_collective(Source source) {
  static auto* const by_source = new std::array<SideStreamCollective, 2>;
  return (*by_source)[source == Source::kGradients ? 1 : 0];
}

// With one hardware queue, a timing event behind a side stream's collective holds up the model.
bool may_time_side_streams() {
  static const bool may = [] {
    const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    if (queues == nullptr || std::strcmp(queues, "1") != 0) return true;
    ::dprintf(STDERR_FILENO,
              "ddpd: warning: under CUDA_DEVICE_MAX_CONNECTIONS=1, timing a collective on a side "
              "stream would hold up the model. Such collectives have bytes and waits, but no "
              "durations\n");
    return false;
  }();
  return may;
}

Source actual_source(Source source) {
  return source == Source::kModel && !process().is_in_step ? Source::kScript : source;
}

void open_wait(bool is_counted, Source source, uint32_t model) {
  if (is_counted && this_thread.counted_waits == 0) this_thread.outermost = source;
  this_thread.counted_waits = (this_thread.counted_waits << 1U) | (is_counted ? 1U : 0U);
  if (!is_counted) return;
  update_host_progress([=](HostProgress& host) {
    ++host.open_waits;
    host.waits_in = source;
    host.awaited_model = model;
  });
}

// Returns whether the innermost wait was counted.
bool close_wait() {
  const bool is_counted = (this_thread.counted_waits & 1U) != 0;
  this_thread.counted_waits >>= 1U;
  return is_counted;
}

void end_counted_wait(StepProfiler& profiler, const EventTime& time) {
  profiler.end_wait(time);
  if (time.lag) --process().host.open_waits;
}

// The profiler exists wherever a handle does, or an action runs.
CollectiveProfiler& collectives() {
  return *process().collectives;  // NOLINT(bugprone-unchecked-optional-access)
}

Entered enter_side_stream(const CollectivePtr& collective, bool is_training_thread) {
  Process& own = process();
  if (is_training_thread) {
    const std::scoped_lock lock(own.events.mutex());
    SideStreamCollective& first = side_stream_collective(
        this_thread.counted_waits != 0 ? this_thread.outermost : Source::kModel);
    if (first.was_awaited) first = {collective, /*was_awaited=*/false};
  }
  if (this_thread.counted_waits != 0)  // the launch may block the host
    own.events.post_untimed([collective] { collectives().publish_awaited(*collective); });
  if (!may_time_side_streams()) {
    own.events.post_untimed([collective] { collectives().publish_start(*collective); });
    return Entered::kNot;
  }
  const bool is_posted =
      post([collective](StepProfiler& /*profiler*/,
                        const EventTime& time) { collectives().begin(*collective, time.at); },
           DeviceEventQueue::kSideStream);
  return is_posted ? Entered::kOnSideStream : Entered::kNot;
}

Entered enter_models_stream(const CollectivePtr& collective) {
  const bool is_outermost = this_thread.counted_waits == 0;
  // A barrier is where ranks wait for an evaluation or a checkpoint, and never the model's own.
  const Source source =
      actual_source(collective->op == region::Op::kBarrier ? Source::kScript : Source::kModel);
  const bool is_posted = post([=](StepProfiler& profiler, const EventTime& time) {
    collectives().begin(*collective, time.at);
    collectives().begin_wait(*collective, time.at);
    if (is_outermost) profiler.begin_wait(source, 0, time);
  });
  if (!is_posted) return Entered::kNot;
  if (!is_outermost) return Entered::kInOtherWait;
  open_wait(/*is_counted=*/true, source, 0);
  return Entered::kAsWait;
}

}  // namespace
}  // namespace ddpd::meter

using namespace ddpd;
using meter::Entered;
using meter::EventTime;
using meter::StepProfiler;
using meter::this_thread;

uint64_t ddpd_bucket_begin(uint32_t model, const char* hook, uint64_t gradient_bytes) {
  const uint64_t bucket = ++meter::process().buckets;
  const bool is_posted = meter::post(
      [=, name = std::string(hook)](StepProfiler& profiler, const EventTime& time) mutable {
        profiler.begin_bucket(model, bucket, std::move(name), gradient_bytes, time);
      });
  meter::open_wait(is_posted, region::Source::kGradients, model);
  if (!is_posted) return 0;
  meter::update_host_progress([=](meter::HostProgress& host) { ++host.positions[model].buckets; });
  return bucket;
}

void ddpd_wait_begin(uint32_t source, uint32_t model) {
  using region::Source;
  ddpd_start_heartbeat();
  const auto given =
      static_cast<Source>(std::clamp<uint32_t>(source, 1, region::kSourceNames.size() - 1));
  const Source known = meter::actual_source(given);
  bool is_counted =
      this_thread.counted_waits == 0 && (known < Source::kModel || meter::is_on_models_stream());
  if (is_counted) {
    meter::CollectivePtr awaited;
    if (meter::Process& own = meter::process();
        own.events.has_device() && model == 0 && given != Source::kScript) {
      const std::scoped_lock lock(own.events.mutex());
      awaited = meter::side_stream_collective(given).collective;
      meter::side_stream_collective(given).was_awaited = true;
    }
    is_counted = meter::post([=](StepProfiler& profiler, const EventTime& time) {
      if (awaited) meter::collectives().begin_wait(*awaited, time.at);
      profiler.begin_wait(known, model, time);
    });
  }
  meter::open_wait(is_counted, known, model);
}

void ddpd_wait_end() {
  if (!meter::close_wait()) return;
  meter::post([is_outermost = this_thread.counted_waits == 0](StepProfiler& profiler,
                                                              const EventTime& time) {
    if (is_outermost) meter::collectives().end_wait(time.at);
    meter::end_counted_wait(profiler, time);
  });
}

void ddpd_collective_count(const ddpd_collective_info* info) {
  meter::Process& own = meter::process();
  if (!own.collectives) return;
  const std::scoped_lock lock(own.events.mutex());
  own.collectives->publish_start(own.collectives->launch(*info, /*is_measured=*/false));
}

void ddpd_collective_captured() {
  if (auto& profiler = meter::process().collectives) profiler->note_uncounted();
}

void ddpd_forget_groups() {
  meter::Process& own = meter::process();
  const std::scoped_lock lock(own.events.mutex());
  if (own.collectives) own.collectives->forget_groups();
}

void* ddpd_collective_open(const ddpd_collective_info* info) {
  meter::Process& own = meter::process();
  if (!own.collectives) return nullptr;
  auto* handle = new meter::Handle{std::make_shared<meter::CollectiveProfiler::Collective>(),
                                   info->is_on_device != 0 && own.events.has_device()};
  const std::scoped_lock lock(own.events.mutex());
  *handle->collective = own.collectives->launch(*info, /*is_measured=*/true);
  if (!handle->is_on_device_clock) own.collectives->begin(*handle->collective, monotonic_ns());
  return handle;
}

void ddpd_collective_close(void* collective) { delete static_cast<meter::Handle*>(collective); }

void ddpd_collective_enter(void* collective, int is_training_thread) {
  const auto& handle = *static_cast<meter::Handle*>(collective);
  if (is_training_thread == 0) meter::collectives().note_background_use();
  Entered how = Entered::kNot;
  if (is_training_thread != 0 && meter::is_on_models_stream()) {
    how = meter::enter_models_stream(handle.collective);
  } else if (handle.is_on_device_clock) {
    how = meter::enter_side_stream(handle.collective, is_training_thread != 0);
  }
  this_thread.entered = (this_thread.entered << 2U) | static_cast<uint8_t>(how);
}

void ddpd_collective_leave(void* collective, int is_complete) {
  const auto& handle = *static_cast<meter::Handle*>(collective);
  const auto how = static_cast<Entered>(this_thread.entered & 3U);
  this_thread.entered >>= 2U;
  // Without a device, the event below is on the host's clock too.
  const bool is_on_its_clock = handle.is_on_device_clock || !meter::process().events.has_device();
  if (is_complete != 0 && (how == Entered::kNot || !is_on_its_clock))
    ddpd_collective_complete(collective);
  if (how == Entered::kNot || (how == Entered::kOnSideStream && is_complete == 0)) return;
  if (how == Entered::kAsWait) meter::close_wait();
  meter::post(
      [=, collective = handle.collective](StepProfiler& profiler, const EventTime& time) {
        if (is_complete != 0) meter::CollectiveProfiler::complete(*collective, time.at);
        if (how != Entered::kOnSideStream) meter::collectives().end_wait(time.at);
        if (how == Entered::kAsWait) meter::end_counted_wait(profiler, time);
      },
      how == Entered::kOnSideStream ? meter::DeviceEventQueue::kSideStream
                                    : meter::DeviceEventQueue::kMainStream);
}

void ddpd_collective_complete(void* collective) {
  const auto& handle = *static_cast<meter::Handle*>(collective);
  if (handle.is_on_device_clock) return;
  const std::scoped_lock lock(meter::process().events.mutex());
  meter::CollectiveProfiler::complete(*handle.collective, monotonic_ns());
}
