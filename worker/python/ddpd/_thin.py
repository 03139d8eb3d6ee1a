"""Stands in for the native module, for a torch that has none: it times hooks, and can average.

hooks/timing/ is the original, and explains the order of the engine's callbacks.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket, Reducer

from ddpd import _meter, _sparse_sum
from ddpd._meter import Moment
from ddpd._recorder import warn_once

_queue_callback = torch.autograd.Variable._execution_engine.queue_callback
_graph_task = torch._C._current_graph_task_id
_counts_of_active_ranks: dict[int, Any] = {}  # by id() of the reducer: the Work that has it


class TimedHook:
    """One model's hook and timer."""

    def __init__(self, reducer: Reducer, name: str, group: dist.ProcessGroup) -> None:
        _prepare_process()
        label = ctypes.create_string_buffer(128)
        self.number: int = _meter.model_open(name.encode(), group.group_name.encode(), label)
        weakref.finalize(reducer, _meter.model_close, self.number)
        weakref.finalize(reducer, _counts_of_active_ranks.pop, id(reducer), None)
        self._label = label.value.decode(errors="replace")
        self._reducer_id = id(reducer)
        self._group = group
        self._name = "allreduce"
        self._foreign: Callable[[GradBucket], Any] | None = None
        self._script_has_registered = False
        self._task = -1
        self._has_buckets = False
        self._handles: list[Any] = []

    def offer(self, origin: str, name: str, hook: Callable[[GradBucket], Any]) -> None:
        if origin != "JOB":
            if self._script_has_registered:
                raise RuntimeError("register_comm_hook can only be called once for a model")
            self._script_has_registered = True
            policy = os.environ.get("DDPD_SCRIPT_HOOK", "keep")
            both = (
                f"model {self._label} registers the hook {name}, and the job's hook is {self._name}"
            )
            if origin == "DDP" and policy != "keep":
                warn_once(f"{both}; DDP needs its own, so that one runs and is timed")
            elif policy == "fail":
                raise RuntimeError(
                    f"ddpd: {both}. Set script_hook to keep or override, or remove one of the two"
                )
            elif policy == "override":
                warn_once(f"{both}; the job's runs, since script_hook is override")
                return
            name = f"script:{name}"
        self._name, self._foreign = name, hook

    def forward_started(self) -> None:
        if _graph_task() == -1:
            self._task = -1
        self._note(Moment.FORWARD_BEGINS)

    def forward_ended(self, outputs: list[torch.Tensor]) -> None:
        self._note(Moment.FORWARD_ENDS)
        # An output that the model keeps must not collect hooks. Those of the last few passes may
        # all be still to come.
        while len(self._handles) > 64:
            self._handles.pop(0).remove()
        on_backward = functools.partial(self._begin_backward, Moment.BACKWARD_BEGINS)
        self._handles += [o.grad_fn.register_prehook(on_backward) for o in outputs if o.grad_fn]

    def __call__(self, _state: None, bucket: GradBucket) -> Any:
        if self._task == -1:
            self._begin_backward(Moment.BACKWARD_HAS_BEGUN)
        elif bucket.is_last() and _graph_task() not in (-1, self._task):
            _queue_callback(functools.partial(self._note, Moment.BACKWARD_COMPUTED))
        tensor = bucket.buffer()
        layout = "sparse" if tensor.is_sparse else "dense"
        parts = (tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,)
        size = sum(part.nbytes for part in parts)
        op, sent = f"custom_{layout}", -1
        if self._foreign is None:
            op, sent = f"{self._backend_for(tensor.device)}_{layout}_allreduce", size
        self._has_buckets = True
        number = _meter.bucket_begin(self.number, self._name.encode(), size)
        land = functools.partial(_meter.bucket_land, number, op.encode(), sent, False)
        try:
            future = self._foreign(bucket) if self._foreign else self._average(tensor)
            return future.then(functools.partial(_landed, land))
        except BaseException:
            land(True)
            raise
        finally:
            _meter.wait_end()
            if _graph_task() == -1 and bucket.is_last():  # a rank in join()
                self._end_step()

    def _backend_for(self, device: torch.device) -> str:
        name = str(self._group._get_backend(device).name())
        return "nccl" if name.startswith("nccl") else name

    def _average(self, tensor: torch.Tensor) -> Any:
        counted = _counts_of_active_ranks.get(self._reducer_id)
        if counted is not None:
            counted.wait()
        # By multiplication, as plain DDP does.
        tensor.mul_(1 / (counted.result()[0].item() if counted else self._group.size()))
        if tensor.is_sparse and tensor.is_cpu and self._backend_for(tensor.device) == "gloo":
            _sparse_sum.sum_in_place(tensor, self._group)
            done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
            done.set_result(tensor)
            return done
        return self._group.allreduce([tensor]).get_future()

    def _begin_backward(self, how: Moment, *_gradients: object) -> None:
        if _graph_task() not in (-1, self._task):
            self._task = _graph_task()
            self._note(how)
            _queue_callback(self._computed)

    def _computed(self) -> None:
        self._note(Moment.BACKWARD_COMPUTED)
        _queue_callback(self._end_backward)

    def _end_backward(self) -> None:
        self._end_step()
        self._note(Moment.BACKWARD_ENDS)
        self._task = -1

    def _end_step(self) -> None:
        if self._has_buckets:
            self._has_buckets = False
            self._note(Moment.STEP_ENDS)

    def _note(self, moment: Moment) -> None:
        _meter.model_note(self.number, moment)


def _landed(land: Callable[[bool], None], future: Any) -> torch.Tensor:
    try:
        result = future.value()
    except BaseException:
        land(True)
        raise
    land(False)
    tensor: torch.Tensor = result[0] if isinstance(result, list) else result
    return tensor


@functools.cache
def _prepare_process() -> None:
    """Under join(), DDP may divide by the ranks still active, and tells only its reducer."""
    original = Reducer._set_forward_pass_work_handle

    def note_count(reducer: Reducer, work: Any, divides_by_all: bool) -> None:
        _counts_of_active_ranks[id(reducer)] = None if divides_by_all else work
        original(reducer, work, divides_by_all)

    Reducer._set_forward_pass_work_handle = note_count  # type: ignore[method-assign,assignment]
    # A backend's thread needs the GIL to drop our callback, and would abort an interpreter that has
    # gone on to exit.
    atexit.register(time.sleep, 0.05)
