"""Patches FSDP2, to put the job's hook around its reduce-scatter and to time its waits on a device.

There FSDP2 runs its collectives on side streams, and has the model's stream wait for events. So
those waits never reach c10d.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from ddpd import _device, _fsdp_guard, _meter, _recorder, _reduce_scatter
from ddpd._environment import job_hook, job_variables
from ddpd._groups import backend_name
from ddpd._patching import Function, call_without_dynamo, when_imported, wrap
from ddpd._protocol import Family, Source, Variable
from ddpd._steps import tracker

# With one hardware queue, a timing event behind the reduce-scatter would hold up backward. So its
# completion is reported on the model's stream, once that has waited for it.
_unreported: list[Callable[[], None]] = []


def patch() -> None:
    when_imported("torch.distributed.fsdp._fully_shard._fsdp_param_group", _patch)


def _patch(module: ModuleType) -> None:
    wrap(module, "foreach_reduce", _with_hook)
    # unshard() only launches, but that blocks the host while NCCL connects, and under Gloo.
    for name in ("unshard", "wait_for_unshard"):
        wrap(module.FSDPParamGroup, name, functools.partial(_as_wait, Source.MODEL))
    for name in ("post_backward", "finalize_backward"):
        wrap(module.FSDPParamGroup, name, functools.partial(_as_wait, Source.GRADIENTS))


def _as_wait(source: int, method: Function) -> Function:
    is_final = method.__name__ == "finalize_backward"

    def wrapper(group: Any, /, *args: Any, **kwargs: Any) -> Any:
        if group.device.type == "cpu" or torch.compiler.is_compiling():
            return method(group, *args, **kwargs)
        _device.use(group.device)
        _meter.wait_begin(source, 0)
        try:
            return method(group, *args, **kwargs)
        finally:
            if is_final:
                _report_completions()
            _meter.wait_end()

    return wrapper


def _report_completions() -> None:
    while _unreported:
        _unreported.pop(0)()


def _with_hook(reduce: Function) -> Function:
    names = list(inspect.signature(reduce).parameters)
    comm_at, divisor_at = names.index("reduce_scatter_comm"), names.index("gradient_divide_factor")
    replicas_at = names.index("all_reduce_group")

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= max(divisor_at, replicas_at) or torch.compiler.is_compiling():
            return reduce(*args, **kwargs)
        _report_completions()
        call_without_dynamo(_fsdp_guard.before_reduction, *args[:2], args[replicas_at])
        hooked = _HookedReduceScatter(args[comm_at], args[divisor_at])
        return reduce(*args[:comm_at], hooked, *args[comm_at + 1 :], **kwargs)

    return wrapper


class _HookedReduceScatter:
    """Stands in for FSDP2's ReduceScatter in one call, which is timed as a bucket."""

    def __init__(self, original: Any, divisor: float | None) -> None:
        self._original = original
        self._divisor = divisor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: Any,
        op: Any,
        **more: Any,
    ) -> Any:
        model = tracker.model_number()
        kind = type(self._original)
        hook = _hook_for(kind.__module__, kind.__name__)
        compress = _reduce_scatter.for_hook(hook, input_tensor)
        on_device = not input_tensor.is_cpu
        bucket = _meter.bucket_begin(model, hook.encode(), input_tensor.nbytes)
        if on_device:
            _meter.wait_end()  # the side stream's wait is not the model's
        sent = -1 if hook.startswith("script:") else input_tensor.nbytes  # -1 is for unknown
        failed, work = True, None
        try:
            if compress is None:
                work = self._original(
                    output_tensor=output_tensor,
                    input_tensor=input_tensor,
                    group=group,
                    op=op,
                    **more,
                )
            else:
                sent = compress(output_tensor, input_tensor, group, self._scale_of(op, group))
            failed = False
            return work
        finally:
            name = _op_label(hook, group, input_tensor.device)
            is_lossy = hook in _reduce_scatter.COMPRESSING
            report = functools.partial(
                _meter.bucket_complete, bucket, name, sent, 0, is_lossy, failed
            )
            if on_device and os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == "1":
                _unreported.append(report)
            else:
                report()
            if is_lossy:
                _recorder.set_gauge(Family.COMPRESSION_ACTIVE, bool(compress), tracker.label, hook)
            if not on_device:
                _meter.wait_end()

    def _scale_of(self, op: Any, group: Any) -> float:
        """Returns what FSDP2 wants the sum multiplied by."""
        if op == dist.ReduceOp.SUM:
            return 1
        if op == dist.ReduceOp.AVG or self._divisor is None:
            return 1 / int(group.size())
        return 1 / self._divisor  # the op is a PREMUL_SUM, which does not tell its factor


def _op_label(hook: str, group: Any, device: torch.device) -> bytes:
    if hook == "noop" or hook.startswith("script:"):
        return b"none" if hook == "noop" else b"custom_dense"
    return f"{backend_name(group, device)}_dense_reduce_scatter".encode()


@functools.cache
def _hook_for(module: str, name: str) -> str:
    """Returns the `hook` label for a model that has this class of ReduceScatter."""
    if not module.startswith("torch.distributed.fsdp."):
        # Under script_hook: fail, too, the script's stays. The first step warns of that.
        if job_variables().get(Variable.SCRIPT_HOOK) != "override" or job_hook() == "allreduce":
            tracker.why_hook_is_unused = (
                f"the script sets its own reduce-scatter, {name}. script_hook: override replaces it"
            )
            return f"script:{name}"
        _recorder.warn_once(f"the job's hook replaces {name}, since script_hook is override")
    if job_hook() in ("allreduce", "noop", *_reduce_scatter.COMPRESSING):
        tracker.is_hook_applied = True
        return job_hook()
    tracker.why_hook_is_unused = "FSDP2 can use allreduce, bf16, fp16, int8 and noop"
    return "allreduce"
