// Registers the device with torch, and defines torch.ops.sim, through which Python controls it.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/library.h>

#include "tests/simulator/backend.hpp"
#include "tests/simulator/memory.hpp"

namespace ddpd::sim {
namespace {

using GroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return kDevices; }
  c10::DeviceIndex getCurrentDevice() const override { return current_device().index(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  // FSDP resizes a storage only to free it, and to allocate it again.
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const override {
    TORCH_CHECK(size == 0 || storage.nbytes() == 0, "the simulator cannot copy a resized storage");
    storage.set_data_ptr_noswap(device_allocator()->allocate(size));
    storage.set_nbytes(size);
  }
};

void configure(const std::string& name, double value) {
  static const std::map<std::string, double Settings::*> by_name{
      {"op_seconds", &Settings::op_seconds},
      {"op_seconds_per_byte", &Settings::op_seconds_per_byte},
      {"collective_seconds", &Settings::collective_seconds},
      {"collective_seconds_per_byte", &Settings::collective_seconds_per_byte},
      {"slowdown", &Settings::slowdown},
      {"contention", &Settings::contention},
      {"launch_queue_depth", &Settings::launch_queue_depth},
      {"host_lateness", &Settings::host_lateness},
      {"hangs_without_peer", &Settings::hangs_without_peer},
      {"one_hardware_queue", &Settings::one_hardware_queue},
      {"queries_block", &Settings::queries_block},
      {"drop_high_priority_waits", &Settings::drop_high_priority_waits},
      {"drop_record_stream", &Settings::drop_record_stream},
      {"trace", &Settings::trace}};
  TORCH_CHECK(by_name.contains(name), "the simulator has no setting ", name);
  Device::get().configure(by_name.at(name), value);
}

c10::Dict<std::string, int64_t> as_dict(const std::map<std::string, int64_t>& counts) {
  c10::Dict<std::string, int64_t> dict;
  for (const auto& [name, count] : counts) dict.insert(name, count);
  return dict;
}

void add_backend(const GroupPtr& group) {
  group->setBackend(kType, c10d::ProcessGroup::CUSTOM,
                    c10::make_intrusive<Backend>(group->getBackend(c10::kCPU)));
}

void never_arrive(const GroupPtr& group) {
  dynamic_cast<Backend&>(*group->getBackend(kType)).never_arrive();
}

TORCH_LIBRARY(sim, library) {
  c10::SetAllocator(kType, device_allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  library.def("add_backend", add_backend);
  library.def("never_arrive", never_arrive);
  library.def("configure", configure);
  library.def("take_pinned_peak", take_pinned_peak);
  library.def("counts", [] { return as_dict(Device::get().counts()); });
  library.def("take_errors", [] { return as_dict(Device::get().take_errors()); });
  library.def("begin_capture", [] { Device::get().begin_capture(); });
  library.def("end_capture", [] { Device::get().end_capture(); });
  library.def("compute", [](double seconds) {
    Device::get().launch("compute", current_device(), {}, {}, seconds);
  });
}

}  // namespace
}  // namespace ddpd::sim
