"""Decides whether gradients that were not finite are a fault, or a loss scaler's ordinary overflow.

A scaler skips the optimizer's step after an overflow, and lowers its scale until there is none. So
it is a fault if an optimizer applies such gradients, or if they keep coming.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch.distributed as dist

from ddpd._guard import Check
from ddpd._patching import Function, when_imported, wrap
from ddpd._steps import tracker

_MAX_OVERFLOWS = 40  # in a row; a GradScaler has then divided its scale by 2**40

_has_scaler = False


def patch() -> None:
    when_imported("torch.amp.grad_scaler", _patch_scaler)


def _patch_scaler(module: ModuleType) -> None:
    """A GradScaler calls a fused optimizer even after an overflow, so its use must be known."""

    def noting(initialize: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            global _has_scaler
            _has_scaler = True
            return initialize(*args, **kwargs)

        return wrapper

    # Every kind calls this when it first scales a loss, and only if it is enabled.
    wrap(module.GradScaler, "_lazy_init_scale_growth_tracker", noting)


class GradientCheck(Check):
    def __init__(
        self,
        label: str,
        group: dist.ProcessGroup | None,
        latest_step: Callable[[], int],
        take_bad_gradients: Callable[[], Sequence[tuple[int, str]]],
    ) -> None:
        """`take_bad_gradients` returns steps and parameters, each step's nearest the loss first."""
        super().__init__(label, group)
        self._latest_step = latest_step
        self._take_bad_gradients = take_bad_gradients
        self._applied = collections.deque[int](maxlen=256)
        # The latest run of consecutive bad steps, and the parameters of its first step.
        self._steps = range(0)
        self._parameters: list[str] = []
        self._has_reported = False

    def optimizer_stepped(self, optimizer: Any) -> None:
        self._applied.append(self._latest_step())
        self.poll(has_failed=False)

    def poll(self, has_failed: bool) -> None:
        for step, parameter in self._take_bad_gradients():
            if not self._steps or step > self._steps.stop:
                self._judge(has_failed=False)
                self._steps, self._parameters = range(step, step + 1), []
            self._steps = range(self._steps.start, max(self._steps.stop, step + 1))
            if step == self._steps.start:
                self._parameters.append(parameter)
        self._judge(has_failed)

    def _judge(self, has_failed: bool) -> None:
        if self._has_reported or not self._steps:
            return
        is_applied = not tracker.has_optimizer or any(s in self._steps for s in self._applied)
        has_crashed = has_failed and self._latest_step() in self._steps
        if len(self._steps) >= _MAX_OVERFLOWS or ((is_applied or has_crashed) and not _has_scaler):
            self._has_reported = True
            first, count = self._parameters[0], len(set(self._parameters))
            self.report("non_finite", self._steps.start, parameter=first, count=count)
        elif self._applied and self._applied[-1] > self._steps.stop + 16:
            self._steps = range(0)  # it is over, and need not be looked at in each step
