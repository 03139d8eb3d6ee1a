"""Applies all of ddpd's patches to torch. Each does nothing until the process becomes a rank."""

from __future__ import annotations

import sys
from types import ModuleType, TracebackType

import torch
import torch.distributed as dist

from ddpd import (
    _activities,
    _data_loader,
    _ddp,
    _device,
    _forward_watch,
    _fsdp,
    _groups,
    _hooks,
    _lightning,
    _pipeline,
    _rank,
    _recorder,
    _reduce_scatter,
    _remedies,
    _steps,
    _store_connect,
    _threads,
    _wait_timing,
)
from ddpd._patching import hide_from_dynamo
from ddpd._protocol import Milestone

_CALLED_IN_A_STEP = (
    _activities,
    _data_loader,
    _ddp,
    _device,
    _forward_watch,
    _fsdp,
    _groups,
    _pipeline,
    _recorder,
    _reduce_scatter,
    _steps,
    _threads,
    _wait_timing,
)


def patch(ddp_module: ModuleType) -> None:
    """Called when torch, which is still being imported, has loaded DDP's module."""
    _recorder.note_milestone(Milestone.TORCH_IMPORTED)
    _announce_uncaught_exceptions()
    if not dist.is_available():
        return
    if [int(part) for part in torch.__version__.split(".")[:2]] < [2, 3]:
        _hooks.run_unattached(f"torch {torch.__version__} is older than 2.3")
        return
    if _recorder.job_world_size() == 1:
        _lightning.patch()
    else:
        _store_connect.patch()
    _ddp.patch(ddp_module)
    for module in (_rank, _activities, _data_loader, _fsdp, _pipeline):
        module.patch()
    # As torch.compile skips the functions that these wrap.
    for module in _CALLED_IN_A_STEP:
        hide_from_dynamo(module.__name__)


def _announce_uncaught_exceptions() -> None:
    """Records when the script fails, so that the daemon can tell which rank failed first.

    Exit times cannot tell that: a failing Python closes its connections well before it exits, so
    the ranks that lose those connections can exit sooner.
    """
    previous = sys.excepthook

    def announce(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        _recorder.note_failure()
        previous(kind, error, trace)
        _remedies.print_remedy(error)

    sys.excepthook = announce
