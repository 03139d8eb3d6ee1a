// The Python module ddpd._native, which installs a DdpAdapter on the reducer of a Python model, and
// the observer of collectives.
#include <torch/csrc/utils/pybind.h>

#include "comm/compat/reducer.hpp"
#include "worker/attach/collective_observer.hpp"
#include "worker/attach/ddp_adapter.hpp"
#include "worker/runtime/device_timing.hpp"

namespace ddpd {
namespace {

namespace py = pybind11;

// Returns null for a reducer that the script has made itself.
DdpAdapter* adapter_of(c10d::Reducer& reducer) {
  return dynamic_cast<DdpAdapter*>(compat::hook_slot_of(reducer).get());
}

// Offers a hook to the adapter. Only torch can wrap a Python function as a c10d hook, and only by
// registering it. So this takes the adapter out of the reducer's slot, lets `register_with_torch`
// fill the slot, and swaps the two.
void adopt(c10d::Reducer& reducer, HookOrigin origin, const std::string& name,
           const py::function& register_with_torch) {
  auto& slot = compat::hook_slot_of(reducer);
  DdpAdapter* adapter = adapter_of(reducer);
  TORCH_CHECK(adapter != nullptr, "ddpd: this reducer does not have ddpd's hook");
  DdpAdapter::C10dHookPtr held = std::move(slot);
  try {
    register_with_torch();
  } catch (...) {
    slot = std::move(held);
    throw;
  }
  std::swap(slot, held);
  adapter->offer(origin, name, std::move(held));
}

// The two functions are leaked, so that no thread drops them while the interpreter exits.
void support_switching(py::function check, py::function offer) {
  DdpAdapter::support_python(
      {.check =
           [check = check.release()](const HookSpec& hook_spec) {
             const py::gil_scoped_acquire gil;
             return check(hook_spec.options).cast<std::string>();
           },
       .offer =
           [offer = offer.release()](c10d::Reducer& reducer, const HookSpec& hook_spec) {
             const py::gil_scoped_acquire gil;
             offer(py::cast(&reducer, py::return_value_policy::reference), hook_spec.options);
           }});
}

}  // namespace
}  // namespace ddpd

PYBIND11_MODULE(_native, module) {
  using namespace ddpd;
  // For the functions that call a device's driver, which may block.
  const py::call_guard<py::gil_scoped_release> without_gil;
  py::enum_<HookOrigin>(module, "Origin")
      .value("JOB", HookOrigin::kJob)
      .value("SCRIPT", HookOrigin::kScript)
      .value("DDP", HookOrigin::kDdp);
  py::class_<PhaseTimer, std::shared_ptr<PhaseTimer>>(module, "PhaseTimer")
      .def_property_readonly("number", &PhaseTimer::number)
      .def_property_readonly("label", [](const PhaseTimer& own) { return py::bytes(own.label()); })
      .def("forward_started", &PhaseTimer::forward_started, without_gil)
      .def("forward_ended", &PhaseTimer::forward_ended, without_gil);
  module.def("time_on", time_on, without_gil);
  module.def("install", [](c10d::Reducer& reducer, const std::string& name) {
    return DdpAdapter::install(reducer, name, HookSpec::from_environment()).session().phases();
  });
  module.def(
      "abandon_step",
      [](c10d::Reducer& reducer) {
        if (DdpAdapter* adapter = adapter_of(reducer)) adapter->abandon_step();
      },
      without_gil);
  module.def("await_abandoned_step", [](c10d::Reducer& reducer) {
    DdpAdapter* adapter = adapter_of(reducer);
    if (adapter == nullptr || !adapter->session().has_unfinished_buckets()) return;
    const py::gil_scoped_release for_callbacks_in_python;
    adapter->session().await_abandoned_step();
  });
  module.def("steps_of", [](c10d::Reducer& reducer) {
    DdpAdapter* adapter = adapter_of(reducer);
    return adapter != nullptr ? adapter->session().step() : 0;
  });
  module.def(
      "take_bad_gradients",
      [](c10d::Reducer& reducer) {
        std::vector<std::pair<uint64_t, at::Tensor>> found;
        if (DdpAdapter* adapter = adapter_of(reducer)) {
          for (const auto& [step, parameter] : adapter->session().finite_check().take())
            found.emplace_back(step, parameter);
        }
        return found;
      },
      without_gil);
  module.def(
      "leave_old_group",
      [](c10d::Reducer& reducer) {
        if (DdpAdapter* adapter = adapter_of(reducer)) adapter->leave_old_group();
      },
      without_gil);
  module.def("observe_collectives", [](py::function use_device) {
    observe_collectives([use_device = use_device.release()](c10::Device device) {
      const py::gil_scoped_acquire gil;
      use_device(device);
    });
  });
  module.def("rebuild_order", compat::rebuild_order);
  module.def("set_rebuild_order", compat::set_rebuild_order);
  module.def("note_training_thread", note_training_thread);
  module.def("begin_coalescing", begin_coalescing);
  module.def("end_coalescing", end_coalescing, without_gil);
  module.def("adopt", adopt);
  module.def("support_switching", support_switching);
}
