"""The ModelHook for a torch that has no native hooks. It averages, or times a Python hook.

It follows worker/runtime/ and worker/attach/. phase_timer.cpp there explains the order of the
autograd engine's callbacks.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket, Reducer

from ddpd import _meter, _sparse_sum
from ddpd._device_buckets import DeviceBuckets
from ddpd._environment import job_variables
from ddpd._finite_check import FiniteCheck
from ddpd._groups import backend_name
from ddpd._model_hook import CommHook, Origin
from ddpd._patching import call_without_dynamo, hide_from_dynamo
from ddpd._protocol import LABEL_BYTES, Source, StepEvent, Variable
from ddpd._recorder import note_communication_error, warn_once

_queue_callback = torch.autograd.Variable._execution_engine.queue_callback
_graph_task = torch._C._current_graph_task_id
# By id() of a reducer: the Work whose result is the number of ranks that have not joined.
_counts_of_active_ranks: dict[int, Any] = {}


class FallbackHook:
    def __init__(
        self, reducer: Reducer, name: str, group: dist.ProcessGroup, register: Callable[..., None]
    ) -> None:
        """Registers itself with `register`, which is torch's own function for that."""
        _prepare_process()
        label = ctypes.create_string_buffer(LABEL_BYTES)
        self.number: int = _meter.model_open(name.encode(), group.group_name.encode(), label)
        weakref.finalize(reducer, _meter.model_close, self.number)
        weakref.finalize(reducer, _counts_of_active_ranks.pop, id(reducer), None)
        self.label = label.value.decode(errors="replace")
        self._reducer_id = id(reducer)
        self._group = group
        self.name = "allreduce"
        self._offered: Callable[[GradBucket], Any] | None = None
        self._script_has_registered = False
        self._task = -1
        self._has_buckets = False
        self._has_last_bucket = False
        self._futures: list[Any] = []  # of this step, or of one that was abandoned
        self._handles: list[Any] = []
        self._on_device: DeviceBuckets | None = None
        self._steps = 0
        self._finite_check: FiniteCheck | None = None
        register(reducer, None, self)

    def steps(self, reducer: Reducer) -> int:
        return self._steps

    def take_bad_gradients(self, reducer: Reducer) -> list[tuple[int, torch.Tensor]]:
        self._finite_check = self._finite_check or FiniteCheck()
        return self._finite_check.take()

    def offer(
        self, reducer: Reducer, origin: Origin, name: str, state: object, hook: CommHook
    ) -> None:
        if origin != "JOB":
            if self._script_has_registered:
                raise RuntimeError("register_comm_hook can only be called once for a model")
            self._script_has_registered = True
            policy = job_variables().get(Variable.SCRIPT_HOOK, "keep")
            conflict = f"model {self.label} registers the hook {name}, "
            conflict += f"and the job's hook is {self.name}"
            if origin == "DDP" and policy != "keep":
                warn_once(f"{conflict}; DDP needs its own, so that one runs and is timed")
            elif policy == "fail":
                raise RuntimeError(
                    f"ddpd: {conflict}. Set script_hook to keep or override, or remove one of the "
                    "two"
                )
            elif policy == "override":
                warn_once(f"{conflict}; the job's runs, since script_hook is override")
                return
            name = f"script:{name}"
        self.name, self._offered = name, functools.partial(hook, state)

    def offer_builtin(self, reducer: Reducer, name: str, register: Callable[[], object]) -> None:
        """Python cannot call torch's C++ hooks, so this uses their Python equivalents."""
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

        self.offer(reducer, "SCRIPT", name, self._group, getattr(default_hooks, f"{name}_hook"))

    def set_group(self, reducer: Reducer, group: dist.ProcessGroup) -> bool:
        if group is not self._group:
            self.abandon_step(reducer)
            if not all(future.done() for future in self._futures):
                warn_once(
                    f"model {self.label} has left a process group that may still write to its "
                    "gradients, as under plain DDP. The native hooks prevent this: run "
                    "`ddpd build-hooks`"
                )
            self._futures.clear()  # the old group may never finish them
        self._group = group
        return self.name == "python"  # its state holds the old group

    def abandon_step(self, reducer: Reducer) -> None:
        if self._on_device:
            self._on_device.flush()
        if self._has_buckets and not self._has_last_bucket:
            self._note(StepEvent.STEP_ABANDONED)
        elif self._has_buckets:
            self._note(StepEvent.STEP_ENDS)
        self._has_buckets = False

    def await_abandoned_step(self, reducer: Reducer) -> None:
        if not self._futures or not torch.is_grad_enabled() or _graph_task() != -1:
            return
        self.abandon_step(reducer)
        _meter.wait_begin(Source.GRADIENTS, self.number)
        try:
            while self._futures:
                with contextlib.suppress(RuntimeError):  # nobody wants its result
                    self._futures.pop().wait()
        finally:
            _meter.wait_end()

    def forward_started(self) -> None:
        if _graph_task() == -1:
            self._task = -1
        self._note(StepEvent.FORWARD_BEGINS)

    def forward_ended(self, outputs: list[torch.Tensor]) -> None:
        self._note(StepEvent.FORWARD_ENDS)
        # Old hooks are removed, or an output that the model keeps would collect them. The latest
        # stay, since the backward passes of several forward passes may still be to come.
        while len(self._handles) > 64:
            self._handles.pop(0).remove()
        on_backward = functools.partial(self._begin_backward, StepEvent.BACKWARD_BEGINS)
        self._handles += [o.grad_fn.register_prehook(on_backward) for o in outputs if o.grad_fn]

    def __call__(self, _state: None, bucket: GradBucket) -> Any:
        if self._task == -1:
            self._begin_backward(StepEvent.BACKWARD_HAS_BEGUN)
        elif bucket.is_last() and _graph_task() not in (-1, self._task):
            _queue_callback(self._note_computed)
        tensor = bucket.buffer()
        if self._on_device is None and not tensor.is_cpu:
            self._on_device = DeviceBuckets(tensor.device)
        layout = "sparse" if tensor.is_sparse else "dense"
        parts = (tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,)
        size = sum(part.nbytes for part in parts)
        op, sent = f"custom_{layout}", -1
        if self._offered is None:
            op, sent = f"{backend_name(self._group, tensor.device)}_{layout}_allreduce", size
        self._has_buckets, self._has_last_bucket = True, bucket.is_last()
        number = _meter.bucket_begin(self.number, self.name.encode(), size)
        complete = functools.partial(_meter.bucket_complete, number, op.encode(), sent, 0, False)
        try:
            if self._offered:
                self._check(bucket)
            future = self._offered(bucket) if self._offered else self._average(bucket)
            self._futures.append(self._watch(future, complete, bucket))
            return self._futures[-1]
        except BaseException:
            complete(True)
            raise
        finally:
            _meter.wait_end()
            if _graph_task() == -1 and bucket.is_last():  # a rank in join()
                self._end_step()

    def _watch(self, future: Any, complete: Callable[[bool], None], bucket: GradBucket) -> Any:
        if self._on_device is None or not future.done() or bucket.buffer().is_sparse:
            return future.then(functools.partial(_completed, complete))
        future.value()  # raises if it has failed
        # Outside a node of the graph, the reducer waits before any of our callbacks runs. That is
        # so in join(), and in a static graph's first step.
        may_defer = self._task != -1 and torch._C._current_autograd_node() is not None
        report = functools.partial(complete, False)
        return self._on_device.watch(future, report, may_defer, bucket.is_last())

    def _check(self, bucket: GradBucket) -> None:
        if self._finite_check:
            call_without_dynamo(self._finite_check.add_bucket, self._steps, bucket)

    def _average(self, bucket: GradBucket) -> Any:
        tensor = bucket.buffer()
        counted = _counts_of_active_ranks.get(self._reducer_id)
        if counted is not None:
            counted.wait()
        if counted and self._on_device and not tensor.is_sparse:  # item() would wait for the device
            self._check(bucket)
            return self._group.allreduce([tensor.div_(counted.result()[0])]).get_future()
        # It multiplies, as plain DDP does: a division would differ in the last bit.
        scale = 1 / (counted.result()[0].item() if counted else self._group.size())
        if self._on_device and not tensor.is_sparse and scale != 1:
            with self._on_device.beside_backward():
                self._check(bucket)
                return self._group.allreduce([tensor.mul_(scale)]).get_future()
        self._check(bucket)
        if scale != 1:
            tensor.mul_(scale)
        if (
            tensor.is_sparse
            and tensor.is_cpu
            and backend_name(self._group, tensor.device) == "gloo"
        ):
            _sparse_sum.sum_in_place(tensor, self._group)
            done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
            done.set_result(tensor)
            return done
        return self._group.allreduce([tensor]).get_future()

    def _begin_backward(self, event: int, *_gradients: object) -> None:
        if _graph_task() not in (-1, self._task):
            self._task = _graph_task()
            self._note(event)
            _queue_callback(self._computed)

    def _note_computed(self) -> None:
        self._note(StepEvent.BACKWARD_COMPUTED)
        if self._on_device:
            self._on_device.backward_computed()

    def _computed(self) -> None:
        self._note_computed()
        _queue_callback(self._end_backward)

    def _end_backward(self) -> None:
        self._end_step()
        self._note(StepEvent.BACKWARD_ENDS)
        self._task = -1

    def _end_step(self) -> None:
        if self._has_buckets:
            self._has_buckets = False
            self._futures.clear()
            self._note(StepEvent.STEP_ENDS)

    def _note(self, event: int) -> None:
        self._steps += event == StepEvent.STEP_ENDS
        _meter.model_note(self.number, event)


def _completed(complete: Callable[[bool], None], future: Any) -> torch.Tensor:
    try:
        result = future.value()
    except BaseException as error:
        note_communication_error(error)
        complete(True)
        raise
    complete(False)
    tensor: torch.Tensor = result[0] if isinstance(result, list) else result
    return tensor


@functools.cache
def _prepare_process() -> None:
    """Intercepts the number of ranks still active under join(), which DDP may divide by."""
    hide_from_dynamo(__name__)
    original = Reducer._set_forward_pass_work_handle

    def note_count(reducer: Reducer, work: Any, divides_by_all: bool) -> None:
        _counts_of_active_ranks[id(reducer)] = None if divides_by_all else work
        original(reducer, work, divides_by_all)

    Reducer._set_forward_pass_work_handle = note_count  # type: ignore[method-assign,assignment]
    # Gives a backend's thread time to drop our last callback. That needs the GIL, and would abort
    # an interpreter that is already shutting down.
    atexit.register(time.sleep, 0.05)
