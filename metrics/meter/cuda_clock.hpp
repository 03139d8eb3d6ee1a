#pragma once

#include "metrics/meter/sequencer.hpp"

namespace ddpd::meter {

/// Pooled events on torch's current stream of that GPU. It goes by the driver's C interface and
/// torch's stable one, so it needs neither's headers and fits any torch. Throws std::runtime_error.
std::unique_ptr<DeviceClock> make_cuda_clock(int device);

}  // namespace ddpd::meter
