"""Decides whether gradients that were not finite are a fault, or a loss scaler's ordinary overflow.

A scaler skips the optimizer's step after an overflow, and lowers its scale until there is none. So
it is a fault if such a gradient reaches its parameter, or if they keep coming.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from ddpd._finite_check import FiniteCheck
from ddpd._guard import Check
from ddpd._patching import Function, when_imported, wrap
from ddpd._steps import tracker

_MAX_OVERFLOWS = 40  # in a row; a GradScaler has then divided its scale by 2**40

_has_scaler = False


def patch() -> None:
    when_imported("torch.amp.grad_scaler", _patch_scaler)


def _patch_scaler(module: ModuleType) -> None:
    def noting(initialize: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            global _has_scaler
            _has_scaler = True
            return initialize(*args, **kwargs)

        return wrapper

    # Every kind calls this when it first scales a loss, and only if it is enabled.
    wrap(module.GradScaler, "_lazy_init_scale_growth_tracker", noting)


# A step, and the name and the values of a parameter.
BadGradient = tuple[int, str, torch.Tensor]


class GradientCheck(Check):
    def __init__(
        self,
        label: str,
        group: dist.ProcessGroup | None,
        latest_step: Callable[[], int],
        take_bad_gradients: Callable[[], Sequence[BadGradient]],
    ) -> None:
        """Within a step, `take_bad_gradients` lists the parameters nearest the loss first."""
        super().__init__(label, group)
        self._latest_step = latest_step
        self._take_bad_gradients = take_bad_gradients
        self._optimized_step = -1  # the latest after which any optimizer has run
        # The latest run of consecutive bad steps, and the parameters of its first step.
        self._steps = range(0)
        self._parameters: dict[str, torch.Tensor] = {}
        self._needs_look = False  # at those parameters
        self._parameter_check = FiniteCheck()
        self._has_reported = False

    def optimizer_stepped(self, optimizer: Any) -> None:
        self._optimized_step = self._latest_step()
        self._needs_look = self._needs_look or self._optimized_step in self._steps
        self.poll(has_failed=False)

    def poll(self, has_failed: bool) -> None:
        for step, name, values in self._take_bad_gradients():
            if not self._steps or step > self._steps.stop:
                self._steps, self._parameters = range(step, step + 1), {}
            self._steps = range(self._steps.start, max(self._steps.stop, step + 1))
            self._needs_look = True
            if step == self._steps.start:
                self._parameters[name] = values
        if self._steps and not self._has_reported and self._is_fault(has_failed):
            self._has_reported = True
            first, count = next(iter(self._parameters)), len(self._parameters)
            self.report("non_finite", self._steps.start, parameter=first, count=count)

    def _is_fault(self, has_failed: bool) -> bool:
        if self._needs_look and self._optimized_step >= self._steps.start:
            self._needs_look = False
            values = [one.detach() for one in self._parameters.values()]
            self._parameter_check.add(self._steps.start, values, list(self._parameters))
        if self._parameter_check.take() or len(self._steps) >= _MAX_OVERFLOWS:
            return True
        has_crashed = has_failed and self._latest_step() in self._steps
        return not _has_scaler and (has_crashed or not tracker.has_optimizer)
