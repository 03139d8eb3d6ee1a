"""Patches DistributedDataParallel, so that each model gets ddpd's hook and its phases are timed.

Nothing is stored on a model, so copying and pickling it work as they do without ddpd.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ddpd import _ddp_guard, _hooks, _meter, _rank, _recorder, _steps, _threads, _wait_timing
from ddpd._protocol import ScriptState, Source

if TYPE_CHECKING:
    from ddpd._guard import Check
    from ddpd._model_hook import ModelHook

# These two are keyed by id() of the model.
_model_hooks: dict[int, ModelHook] = {}
_checks: dict[int, list[Check]] = {}

_models = weakref.WeakValueDictionary[str, Any]()  # by label

_is_evaluating = False


def models() -> dict[str, Any]:
    """Returns the models that have ddpd's hook, by their labels."""
    return dict(_models)


def patch(module: ModuleType) -> None:
    ddp = module.DistributedDataParallel
    try:
        wrappers: dict[str, Callable[..., Any]] = {
            "_ddp_init_helper": _after_new_reducer(ddp._ddp_init_helper),
            "_pre_forward": _before_forward(ddp._pre_forward),
            "_post_forward": _after_forward(ddp._post_forward),
            "_sync_buffers": _around_buffer_broadcast(ddp._sync_buffers),
            "_delayed_all_reduce_hook": _delayed_all_reduce_with_wait,
        }
        _hooks.patch_reducer()
    except AttributeError as error:
        _hooks.run_unattached(
            f"torch {torch.__version__} has a DDP that ddpd does not know: {error}"
        )
        return
    for name, wrapper in wrappers.items():
        setattr(ddp, name, functools.wraps(getattr(ddp, name))(wrapper))
    _wait_timing.patch_ddp(module)
    _hooks.intercept_registration()


def _after_new_reducer(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps the method that makes a reducer, which both construction and unpickling call."""

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _rank.start()
        hook = _hooks.attach(self)
        if hook is not None:
            _steps.tracker.yield_to_ddp()
            _model_hooks[id(self)] = hook
            _models[hook.label] = self
            _checks[id(self)] = _ddp_guard.checks_for(self, hook)
            for table in (_model_hooks, _checks):
                weakref.finalize(self, table.pop, id(self), None)

    return wrapper


def _before_forward(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or id(self) not in _model_hooks:
            return original(self, *args, **kwargs)
        hook = _model_hooks[id(self)]
        _threads.note_training_thread()
        _note_mode(self)
        # After the first step DDP agrees on new buckets here, by a broadcast.
        may_wait = not self._has_rebuilt_buckets and torch.is_grad_enabled()
        may_wait = may_wait and (self.static_graph or not self.find_unused_parameters)
        if may_wait:
            _meter.wait_begin(Source.BUFFERS, hook.number)
        try:
            inputs = original(self, *args, **kwargs)
        finally:
            if may_wait:
                _meter.wait_end()
        hook.await_abandoned_step(self.reducer)
        for check in _checks[id(self)] if torch.is_grad_enabled() else ():
            check.run(check.before_forward)
        hook.forward_started()
        return inputs

    return wrapper


def _note_mode(model: Any) -> None:
    """A common cause of a mismatch is that only some ranks evaluate through the wrapper."""
    global _is_evaluating
    if _is_evaluating == (torch.is_grad_enabled() and model.training):
        _is_evaluating = not _is_evaluating
        state = ScriptState.EVALUATING_THROUGH_DDP if _is_evaluating else ScriptState.RUNNING
        _recorder.set_script_state(state)


def _tensors_in(output: object, depth: int = 3) -> list[torch.Tensor]:
    """Finds the tensors near the top of a nested output.

    A backward pass that starts from any other tensor is timed from the end of forward.
    """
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
        if (
            not torch.compiler.is_compiling()
            and id(self) in _model_hooks
            and torch.is_grad_enabled()
        ):
            _model_hooks[id(self)].forward_ended(_tensors_in(output))
        return output

    return wrapper


def _around_buffer_broadcast(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any) -> Any:
        if torch.compiler.is_compiling() or id(self) not in _model_hooks:
            return original(self)
        _meter.wait_begin(Source.BUFFERS, _model_hooks[id(self)].number)
        try:
            return original(self)
        finally:
            _meter.wait_end()

    return wrapper


def _delayed_all_reduce_with_wait(self: Any, grad: torch.Tensor) -> torch.Tensor:
    """Averages the gradients of delay_all_reduce_named_params, and ends backward only after that.

    DDP's own version never waits for this allreduce. That is usually harmless, since the buckets
    queue behind it in the same group. They do not under a hook that has its own transport.
    """
    self._delay_grad_buffer.div_(self.process_group.size())
    work = self.process_group.allreduce([self._delay_grad_buffer])
    torch.autograd.Variable._execution_engine.queue_callback(work.wait)
    return grad
