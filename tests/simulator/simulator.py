"""Importing this adds the device "sim" and the backend "simccl" to torch. See README.md.

`python simulator.py SCRIPT [ARG...]` runs a script with them, and fails if it broke a rule.
"""

import collections
import contextlib
import ctypes
import os
import runpy
import sys
import types
from pathlib import Path

import torch
import torch.distributed as dist

_BUILD = Path(__file__).resolve().parents[2] / "build" / "default"
_LIBRARIES = Path(os.environ.get("SIMULATOR_BUILD", _BUILD)) / "tests" / "simulator"


def _configure(**settings):
    for name, value in settings.items():
        torch.ops.sim.configure(name, float(value))


@contextlib.contextmanager
def _capture():
    torch.ops.sim.begin_capture()
    try:
        yield
    finally:
        torch.ops.sim.end_capture()


def _device_module():
    """Makes torch.sim, which torch calls as it would torch.cuda."""
    accelerator = torch.accelerator
    module = types.ModuleType("torch.sim")
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 4,
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,  # random ops use the CPU's generator
        get_rng_state=lambda where: torch.get_rng_state(),
        set_rng_state=lambda state, where: torch.set_rng_state(state),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        current_device=accelerator.current_device_index,
        set_device=accelerator.set_device_index,
        device=lambda where: accelerator.device_index(getattr(where, "index", where)),
        current_stream=accelerator.current_stream,
        stream=lambda stream: stream or contextlib.nullcontext(),
        synchronize=accelerator.synchronize,
        is_current_stream_capturing=lambda: accelerator.current_stream().is_capturing(),
        get_device_properties=lambda where: types.SimpleNamespace(uuid=f"sim-{where.index}"),
        Stream=torch.Stream,
        Event=torch.Event,
        # The rest is the simulator's own.
        configure=_configure,
        compute=torch.ops.sim.compute,
        capture=_capture,
        never_arrive=lambda group: torch.ops.sim.never_arrive(group.boxed()),
        counts=lambda: collections.Counter(torch.ops.sim.counts()),
        take_errors=torch.ops.sim.take_errors,
        take_pinned_peak=torch.ops.sim.take_pinned_peak,
    )
    return module


def _make_backend(store, rank, size, timeout):
    """Without pybind, a C++ Backend reaches Python only inside a group, so this makes one."""
    carrier = dist.ProcessGroup(store, rank, size)
    gloo = dist.ProcessGroupGloo(store, rank, size, timeout)
    carrier._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo)
    torch.ops.sim.add_backend(carrier.boxed())
    return carrier._get_backend(torch.device("sim"))


def _pass_for_cuda():
    """Has ddpd's fallback hook time the device through CUDA's driver, which is its only clock."""
    from ddpd import _meter

    use_device = _meter.use_device
    _meter.use_device = lambda _type, *others: use_device(b"cuda", *others)


torch.ops.load_library(_LIBRARIES / "libsimulator.so")
for name in ("libcuda.so.1", "libtorch_cuda.so"):
    ctypes.CDLL(_LIBRARIES / name)
torch.utils.rename_privateuse1_backend("sim")
torch._register_device_module("sim", _device_module())
torch.utils.generate_methods_for_privateuse1_backend()
dist.Backend.register_backend("simccl", _make_backend, devices=["sim"])

if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    if "SIMULATOR_AS_CUDA" in os.environ:
        _pass_for_cuda()
    runpy.run_path(sys.argv[0], run_name="__main__")
    if errors := torch.sim.take_errors():
        sys.exit(f"the simulated device's rules were broken: {errors}")
