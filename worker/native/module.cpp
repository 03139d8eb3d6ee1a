// ddpd._native: puts a TimedHook on the reducer of a Python model.
#include <torch/csrc/utils/pybind.h>

#include "hooks/compat/reducer.hpp"
#include "hooks/timing/timed_hook.hpp"

namespace ddpd {
namespace {

namespace py = pybind11;

// Only torch can wrap a Python function as a c10d hook, and only by registering it. So ours steps
// out of the reducer's slot, `register_with_torch` fills that, and ours takes what it finds there.
void adopt(c10d::Reducer& reducer, TimedHook::Origin origin, const std::string& name,
           const py::function& register_with_torch) {
  auto& slot = compat::hook_slot_of(reducer);
  auto* ours = dynamic_cast<TimedHook*>(slot.get());
  TORCH_CHECK(ours != nullptr, "ddpd: this reducer does not have ddpd's hook");
  TimedHook::Foreign held = std::move(slot);
  try {
    register_with_torch();
  } catch (...) {
    slot = std::move(held);
    throw;
  }
  std::swap(slot, held);
  ours->offer(origin, name, std::move(held));
}

// The functions belong to a module, and are never released: no thread may drop them at exit.
void support_switching(py::function check, py::function offer) {
  TimedHook::support_python(
      {.check =
           [check = check.release()](const Plan& plan) {
             const py::gil_scoped_acquire gil;
             return check(plan.options).cast<std::string>();
           },
       .offer =
           [offer = offer.release()](c10d::Reducer& reducer, const Plan& plan) {
             const py::gil_scoped_acquire gil;
             offer(py::cast(&reducer, py::return_value_policy::reference), plan.options);
           }});
}

}  // namespace
}  // namespace ddpd

PYBIND11_MODULE(_native, module) {
  using namespace ddpd;
  py::enum_<TimedHook::Origin>(module, "Origin")
      .value("JOB", TimedHook::Origin::kJob)
      .value("SCRIPT", TimedHook::Origin::kScript)
      .value("DDP", TimedHook::Origin::kDdp);
  py::class_<PhaseTimer, std::shared_ptr<PhaseTimer>>(module, "PhaseTimer")
      .def_property_readonly("number", &PhaseTimer::number)
      .def("forward_started", &PhaseTimer::forward_started)
      .def("forward_ended", &PhaseTimer::forward_ended);
  module.def("install", [](c10d::Reducer& reducer, const std::string& name) {
    return TimedHook::install(reducer, name, Plan::from_environment()).phases();
  });
  module.def("adopt", adopt);
  module.def("support_switching", support_switching);
}
