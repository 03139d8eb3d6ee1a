#pragma once

#include "hooks/device/streams.hpp"
#include "hooks/kernels/kernels.hpp"

namespace ddpd {

/// Brings what compression has lost from a device to the host, without ever waiting for it.
class LateLoss {
 public:
  /// Returns the latest that has arrived, which is an earlier step's. Only if none is on its way,
  /// it calls `measure` for a new one: the norms of the whole and of what was lost.
  template <typename Measure>
  Loss exchange(const Measure& measure) {
    if (arrived_ && !arrived_->query()) return latest_;
    if (norms_.defined()) {
      const auto* norm = norms_.const_data_ptr<double>();
      latest_ = {norm[0] * norm[0], norm[1] * norm[1]};
    }
    const at::Tensor measured = measure().to(at::kDouble);
    if (!norms_.defined()) norms_ = staging_for(measured);
    norms_.copy_(measured, /*non_blocking=*/true);
    if (measured.is_cpu()) return latest_;
    const c10::Device device = measured.device();
    arrived_.emplace(device.type())
        .record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
    return latest_;
  }

 private:
  at::Tensor norms_;
  std::optional<c10::Event> arrived_;
  Loss latest_;
};

}  // namespace ddpd
