#pragma once

#include "worker/runtime/device_timing.hpp"
#include "worker/runtime/timed_work.hpp"

namespace ddpd {

/// From now on, times every collective that goes through a c10d::ProcessGroup. Without a daemon, or
/// when called again, it does nothing.
///
/// Each method of a ProcessGroup calls an operator of the dispatcher's `c10d` namespace. This adds
/// a kernel to each of those, under the key BackendSelect, which every call passes and no other
/// operator pays for. It does not see direct calls of a Backend, or the replay of a captured graph.
///
/// `use_device` is called before the first collective on an accelerator, on that collective's
/// thread.
void observe_collectives(std::function<void(c10::Device)> use_device = time_on);

/// Call these on one thread, around the collectives that a backend coalesces. It returns one Work
/// for them all, without the dispatcher. end_coalescing() returns the Work to use in its place.
void begin_coalescing();
WorkPtr end_coalescing(WorkPtr work);

}  // namespace ddpd
