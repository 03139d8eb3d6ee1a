"""Patches DistributedDataParallel, so that each model gets ddpd's hook and its phases are timed.

Nothing is stored on a model, so copying and pickling it work as they do without ddpd.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any

import torch
import torch.distributed as dist

from ddpd import _hooks, _meter, _recorder, _rendezvous, _stacks, _waits

_timers: dict[int, _hooks.Timer] = {}  # by id() of the model
_in_forward: list[Callable[..., Any]] = []


def patch(module: ModuleType) -> None:
    """Called when torch, which is still being imported, has loaded DDP's module."""
    _recorder.note_milestone(_recorder.Milestone.TORCH_IMPORTED)
    _announce_uncaught_exceptions()
    if not dist.is_available():
        return
    if [int(part) for part in torch.__version__.split(".")[:2]] < [2, 3]:
        _hooks.stand_aside(f"torch {torch.__version__} is older than 2.3")
        return
    _rendezvous.connect_without_delay()
    ddp = module.DistributedDataParallel
    try:
        wrappers = {
            "_ddp_init_helper": _after_new_reducer(ddp._ddp_init_helper),
            "_pre_forward": _before_forward(ddp._pre_forward),
            "_post_forward": _after_forward(ddp._post_forward),
            "_sync_buffers": _around_buffer_broadcast(ddp._sync_buffers),
        }
    except AttributeError as error:
        _hooks.stand_aside(f"torch {torch.__version__} has a DDP that ddpd does not know: {error}")
        return
    for name, wrapper in wrappers.items():
        setattr(ddp, name, functools.wraps(getattr(ddp, name))(wrapper))
    _waits.patch(module)
    _in_forward.extend(wrappers.values())
    _hooks.intercept_registration()


def _announce_uncaught_exceptions() -> None:
    """A failing Python hangs up well before it exits, so its victims can exit first."""
    previous = sys.excepthook

    def announce(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        _recorder.note_failure()
        previous(kind, error, trace)

    sys.excepthook = announce


def _hide_from_dynamo() -> None:
    """torch.compile passes over DDP's own methods, and must treat their wrappers alike."""
    from torch._dynamo.eval_frame import skip_code

    thin = sys.modules.get("ddpd._thin")
    if thin is not None:
        _in_forward.extend(filter(inspect.isfunction, vars(thin.TimedHook).values()))
    for function in (*_in_forward, *_waits.wrappers, _tensors_in, _waits.note_training_thread):
        skip_code(function.__code__)
    _in_forward.clear()


def _after_new_reducer(original: Callable[..., None]) -> Callable[..., None]:
    """Both construction and unpickling come through here."""

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        timer = _hooks.attach(self)
        if timer is not None:
            _hide_from_dynamo()
            _stacks.serve()
            _timers[id(self)] = timer
            weakref.finalize(self, _timers.pop, id(self), None)

    return wrapper


def _before_forward(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or id(self) not in _timers:
            return original(self, *args, **kwargs)
        timer = _timers[id(self)]
        _waits.note_training_thread()
        # After the first step DDP agrees on new buckets here, by a broadcast.
        may_wait = not self._has_rebuilt_buckets and torch.is_grad_enabled()
        may_wait = may_wait and (self.static_graph or not self.find_unused_parameters)
        if may_wait:
            _meter.wait_begin(_meter.BUFFERS, timer.number)
        try:
            inputs = original(self, *args, **kwargs)
        finally:
            if may_wait:
                _meter.wait_end()
        timer.forward_started()
        return inputs

    return wrapper


def _tensors_in(output: object, depth: int = 3) -> list[torch.Tensor]:
    """Those near the top. If backward comes by another, it is timed from the end of forward."""
    if isinstance(output, torch.Tensor):
        return [output]
    if dataclasses.is_dataclass(output) and not isinstance(output, dict):
        output = getattr(output, "__dict__", None)
    if depth == 0 or not isinstance(output, (dict, list, tuple)):
        return []
    found = []
    for item in itertools.islice(dict.values(output) if isinstance(output, dict) else output, 16):
        found += _tensors_in(item, depth - 1)
    return found


def _after_forward(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any, output: Any) -> Any:
        output = original(self, output)
        if not torch.compiler.is_compiling() and id(self) in _timers and torch.is_grad_enabled():
            _timers[id(self)].forward_ended(_tensors_in(output))
        return output

    return wrapper


def _around_buffer_broadcast(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any) -> Any:
        if torch.compiler.is_compiling() or id(self) not in _timers:
            return original(self)
        _meter.wait_begin(_meter.BUFFERS, _timers[id(self)].number)
        try:
            return original(self)
        finally:
            _meter.wait_end()

    return wrapper
