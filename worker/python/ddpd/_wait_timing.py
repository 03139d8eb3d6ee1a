"""Counts the time in which a rank is blocked in a collective.

The native module sees every collective. Without it, Work.wait() is patched, which every blocking
function of torch.distributed calls. Those functions stay as they are, since torch.compile knows
them by identity.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from ddpd import _extension, _meter, _recorder, _threads
from ddpd._patching import Function, wrap
from ddpd._protocol import Source

_libraries: list[Any] = []  # a Library's kernels last only as long as it does


def patch_ddp(ddp_module: ModuleType) -> None:
    """DDP waits in these without the process group, or for the futures of its hook."""
    # The constructor, where a rank may wait long for another's download.
    _count(ddp_module, "_verify_param_shape_across_processes")
    _count(ddp_module, "_sync_module_states")
    # From torch 2.16, a script may take the wait for gradients out of backward.
    _count(ddp_module.DistributedDataParallel, "finalize_backward")
    # A rank that has run out of batches, in join().
    _count(ddp_module.DistributedDataParallel, "_match_all_reduce_for_bwd_pass")
    _count(ddp_module.DistributedDataParallel, "_check_and_sync_module_buffers")


@functools.cache
def observe_collectives(use_device: Callable[[torch.device], None]) -> None:
    """The native module calls `use_device` before the first collective on an accelerator."""
    if native := _extension.native():
        native.observe_collectives(use_device)
        _patch_coalescing(native)
        return
    _count(dist.Work, "wait", Source.MODEL)
    _count(dist.ProcessGroup, "monitored_barrier")
    if hasattr(torch._ops.OpOverload, "redispatch"):
        _count_functional_waits()


@functools.cache
def patch_launches() -> None:
    """Also times each collective's launch, where on a GPU it blocks the stream, not the host."""
    stems = ("all", "_allgather", "broadcast", "gather", "reduce", "_reduce", "scatter")
    for name in dir(dist.ProcessGroup):
        if name.startswith(stems):
            _count(dist.ProcessGroup, name, Source.MODEL)
    _count(dist.ProcessGroup, "barrier")


def _patch_coalescing(native: ModuleType) -> None:
    """NCCL gives one Work for a batch of sends and receives, which no operator returns."""

    def start(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            native.begin_coalescing()

        return wrapper

    def end(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            work = None
            try:
                work = original(*args, **kwargs)
            finally:
                work = native.end_coalescing(work)
            return work

        return wrapper

    wrap(dist.ProcessGroup, "_start_coalescing", start)
    wrap(dist.ProcessGroup, "_end_coalescing", end)


def _count_functional_waits() -> None:
    """DTensor's collectives and compiled ones wait in an operator, which does not call Python."""
    later = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    operator = torch.ops._c10d_functional.wait_tensor.default

    def wait(keys: Any, tensor: torch.Tensor) -> Any:
        return operator.redispatch(keys & later, tensor)

    library = torch.library.Library("_c10d_functional", "IMPL")
    library.impl(operator, _counted(Source.MODEL, wait), "BackendSelect", with_keyset=True)
    _libraries.append(library)


def _count(owner: object, name: str, source: int = Source.SCRIPT) -> None:
    if hasattr(owner, name):
        wrap(owner, name, functools.partial(_counted, source))


def _counted(source: int, original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not _threads.is_training_thread():
            return original(*args, **kwargs)
        _meter.wait_begin(source, 0)
        try:
            return original(*args, **kwargs)
        except RuntimeError as error:
            _recorder.note_communication_error(error)
            raise
        finally:
            _meter.wait_end()

    return wrapper
