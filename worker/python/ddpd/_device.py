"""The worker's accelerator: its clock, its identity and its memory."""

from __future__ import annotations

import contextlib
import time

import torch

from ddpd import _extension, _meter, _recorder, _stacks, _wait_timing
from ddpd._protocol import Family

_device: torch.device | None = None
_next_report = 0.0


def use(device: torch.device) -> None:
    """Times all later events by this device's clock. Only the first accelerator counts."""
    global _device
    if _device is not None or device.type in ("cpu", "meta"):
        return
    _device = device
    if native := _extension.native():
        native.time_on(device)
    else:
        _meter.use_device(device.type.encode(), device.index or 0, None)
        _wait_timing.patch_launches()
    _meter.release_gil_in_events()
    # The thread that reads stacks may collect garbage, and so destroy the script's events. Without
    # a device of its own, CUDA would make it a context on GPU 0. It must not wait for a hang to
    # set one, since the driver may then block.
    _stacks.set_up_thread(lambda: getattr(torch, device.type).set_device(device))
    with contextlib.suppress(AttributeError):  # not every accelerator has a UUID
        uuid = getattr(torch, device.type).get_device_properties(device).uuid
        # NVIDIA's tools, such as DCGM, have this prefix.
        prefix = "GPU-" if device.type == "cuda" and not torch.version.hip else ""
        _recorder.set_gauge(Family.WORKER_INFO, 1, f"{prefix}{uuid}")


def is_in_use() -> bool:
    return _device is not None


def report_memory() -> None:
    """Call it in each step. It asks torch's allocator at most once a second, and no driver."""
    global _next_report
    if _device is None or time.monotonic() < _next_report:
        return
    _next_report = time.monotonic() + 1
    with contextlib.suppress(AttributeError, RuntimeError):  # nor has each an allocator that counts
        module = getattr(torch, _device.type)
        module = module if hasattr(module, "memory_reserved") else torch.accelerator
        _recorder.set_gauge(Family.DEVICE_MEMORY, module.memory_reserved(_device))
