#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace ddpd {

/// Work on a device beside backward. It goes through c10 alone, so it needs no CUDA header, and on
/// the CPU it does nothing.
class SideStream {
 public:
  /// The right to go on from where the current stream is, on any thread.
  class Ticket {
   public:
    /// Makes the side stream current in `guard`, and wait for that point.
    void enter(c10::OptionalStreamGuard& guard) const {
      if (!stream_) return;
      guard.reset_stream(*stream_);
      ready_->block(*stream_);
    }

   private:
    friend SideStream;
    std::optional<c10::Stream> stream_;
    std::shared_ptr<c10::Event> ready_;
  };

  /// Not from the pool that the script's own streams come from.
  c10::Stream on(c10::Device device) {
    if (stream_ && stream_->device() == device) return *stream_;
    return stream_.emplace(c10::impl::VirtualGuardImpl(device.type())
                               .getStreamFromGlobalPool(device, /*isHighPriority=*/true));
  }

  /// The allocator will not hand out `used` again before the side stream is done with it.
  Ticket fork(const at::Tensor& used) {
    Ticket ticket;
    if (used.is_cpu()) return ticket;
    const c10::impl::VirtualGuardImpl backend(used.device().type());
    const c10::Stream side = on(used.device());
    for (const at::Tensor& part :
         used.is_sparse() ? std::vector{used._indices(), used._values()} : std::vector{used})
      backend.recordDataPtrOnStream(part.storage().data_ptr(), side);
    ticket.stream_ = side;
    ticket.ready_ = std::make_shared<c10::Event>(used.device().type());
    ticket.ready_->record(backend.getStream(used.device()));
    return ticket;
  }

 private:
  std::optional<c10::Stream> stream_;
};

/// Whoever waits for it also waits, on the device, for the stream that has completed it.
inline c10::intrusive_ptr<c10::ivalue::Future> future_on(c10::Device device) {
  return c10::make_intrusive<c10::ivalue::Future>(
      c10::TensorType::get(), device.is_cpu() ? std::vector<c10::Device>{} : std::vector{device});
}

/// An empty one like it in host memory, which is pinned if that saves a device a copy.
inline at::Tensor staging_for(const at::Tensor& tensor) {
  return tensor.new_empty(tensor.sizes(),
                          tensor.options().device(c10::kCPU).pinned_memory(tensor.is_cuda()));
}

}  // namespace ddpd
