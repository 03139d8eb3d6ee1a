"""Watches for what lies between two steps: backward passes, and the updates of the weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ddpd import _activities, _recorder, _threads
from ddpd._keep.objects import KeptOptimizer
from ddpd._keep.state import TrainingState
from ddpd._keep.timeline import UpdateBegins, UpdateEnds
from ddpd._patching import Function, call_without_dynamo, wrap
from ddpd._readback import is_capturing
from ddpd._steps import tracker


class UpdateWatch:
    def __init__(
        self,
        state: TrainingState,
        before_backward: Callable[[], None],
        skips_update: Callable[[str], bool],
    ) -> None:
        self.is_on = False
        # Both are since the last step. A GradScaler that skips an update has ended a step too.
        self.has_updated = False
        self.has_gradients = False
        self._state = state
        self._before_backward = before_backward
        self._skips_update = skips_update
        self._names: dict[int, str] = {}  # of the optimizers, by id()
        self._lasts_until_step_end = False  # of an update that has begun
        self._is_captured = False
        _activities.update_listener = self
        wrap(torch.autograd, "_engine_run_backward", self._around_backward)
        wrap(torch.amp.GradScaler, "update", self._after_scaler)

    def sees_updates(self) -> bool:
        return tracker.has_optimizer and not self._is_captured

    def on_step(self) -> None:
        self.has_updated = self.has_gradients = self._lasts_until_step_end = False

    def skips(self, optimizer: Any) -> bool:
        is_skipped = self._skips_update(self._name_of(optimizer))
        self.has_updated |= is_skipped and self.is_on
        return is_skipped

    def update_begins(self) -> None:
        if self._is_active():
            self._state.is_in_optimizer = self.has_updated = True
            self._state.timeline.add(UpdateBegins(self._state.versions()))

    def update_ends(self, optimizer: Any, has_failed: bool) -> None:
        state = self._state
        if has_failed and not state.is_in_optimizer:
            return  # in its closure, before the update
        if self._is_active():
            self.has_updated = True
            # An optimizer that steps inside backward has updated only some of the weights.
            self._lasts_until_step_end |= has_failed or _threads.in_backward()
            name = self._name_of(optimizer)
            kept = state.objects.get(name)
            if not self._lasts_until_step_end:
                is_ahead = isinstance(kept, KeptOptimizer) and state.timeline.device is not None
                host_state = kept.host_state() if is_ahead else None  # type: ignore[union-attr]
                state.timeline.add(UpdateEnds(name, host_state))
            if not name and optimizer.state and state.rank == 0:
                _recorder.warn_once(
                    f"the script's {type(optimizer).__name__} has state, but ddpd.keep() was not "
                    "given it, so a restart would lose that"
                )
        state.is_in_optimizer = False

    def _is_active(self) -> bool:
        device = self._state.timeline.device
        if self.is_on and device is not None and is_capturing(device):
            self._is_captured = True
            self._state.obstacle = "its steps are replayed from a graph, where ddpd cannot see them"
            return False
        return self.is_on and not self._lasts_until_step_end

    def _name_of(self, optimizer: Any) -> str:
        if not self._names.get(id(optimizer)):
            groups = optimizer.param_groups
            if id(optimizer) not in self._names:
                self._state.mark_as_trained({id(x) for group in groups for x in group["params"]})
            # A library's wrapper, such as Accelerate's, shares the groups of its optimizer.
            names = (
                name
                for name, kept in self._state.objects.items()
                if isinstance(kept, KeptOptimizer) and kept.value.param_groups is groups
            )
            self._names[id(optimizer)] = next(names, "")
        return self._names[id(optimizer)]

    def _around_backward(self, run: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (
                torch.compiler.is_compiling()
                or not kwargs.get("accumulate_grad")
                or _threads.in_backward()
                or not _threads.is_training_thread()
                or not self._is_active()
            ):
                return run(*args, **kwargs)
            self.has_gradients = True
            call_without_dynamo(self._before_backward)
            result = run(*args, **kwargs)
            if not tracker.has_optimizer:  # so the script changes the weights itself, from now on
                call_without_dynamo(self.update_begins)
                self._state.is_in_optimizer, self._lasts_until_step_end = False, True
            return result

        return wrapper

    def _after_scaler(self, update: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self.has_updated |= self.is_on and self.has_gradients
            return update(*args, **kwargs)

        return wrapper
