#include "worker/runtime/device_timing.hpp"

#include "comm/compat/capture.hpp"
#include "comm/compat/events.hpp"
#include "comm/tensor/streams.hpp"
#include "metrics/meter/abi.h"
#include "metrics/meter/device_events.hpp"

namespace ddpd {
namespace {

// The timing events of any accelerator that torch knows. They are never destroyed. Each call that
// the meter's own thread makes sets the device, or CUDA would make a context on GPU 0.
class TorchEvents final : public meter::DeviceEvents {
 public:
  // Throws if the device cannot time events.
  explicit TorchEvents(c10::Device device) : device_(device), backend_(device.type()) {
    const c10::DeviceGuard guard(device);
    const c10::Stream idle = SideStream().on(device);
    std::array trial{make_event(), make_event()};
    for (c10::Event& event : trial) event.record(idle);
    trial[1].synchronize();
    trial[0].elapsedTime(trial[1]);
  }

  std::optional<int64_t> current_stream() noexcept override try {
    const c10::Stream stream = backend_.getStream(device_);
    return compat::is_capturing(stream) ? std::nullopt : std::optional(stream.id());
  } catch (const std::exception&) {
    return std::nullopt;
  }

  Event record(Event unused) noexcept override try {
    const c10::DeviceGuard guard(device_);
    if (unused == nullptr) unused = new c10::Event(make_event());
    event_at(unused).record(backend_.getStream(device_));
    return unused;
  } catch (const std::exception&) {
    return nullptr;
  }

  bool has_happened(Event event) noexcept override try {
    const c10::DeviceGuard guard(device_);
    return event_at(event).query();
  } catch (const std::exception&) {
    return true;
  }

  double milliseconds_between(Event from, Event to) noexcept override try {
    const c10::DeviceGuard guard(device_);
    return event_at(from).elapsedTime(event_at(to));
  } catch (const std::exception&) {
    return 0;
  }

 private:
  static c10::Event& event_at(Event event) { return *static_cast<c10::Event*>(event); }
  c10::Event make_event() const { return {device_.type(), compat::timing_flag()}; }

  c10::Device device_;
  c10::impl::VirtualGuardImpl backend_;
};

void* make_torch_events(const char* type, int index, const char** error) try {
  meter::DeviceEvents* events = new TorchEvents(c10::Device(c10::str(type, ":", index)));
  return events;
} catch (const c10::Error& failure) {
  static std::string reason;
  reason = failure.msg();
  *error = reason.c_str();
  return nullptr;
}

}  // namespace

void time_on(c10::Device device) {
  if (device.is_cpu()) return;
  ddpd_use_device(c10::DeviceTypeName(device.type(), /*lower_case=*/true).c_str(),
                  std::max<int>(device.index(), 0),
                  compat::ReportsCapture<c10::Stream> ? make_torch_events : nullptr);
}

}  // namespace ddpd
