"""Runs the guard's checks in a rank, and sends their reports. docs/guard.md describes the checks.

The daemon compares what the ranks report, so the guard adds no collective. It never waits for a
device. A check that raises is turned off with a warning, and training goes on.
"""

from __future__ import annotations

import atexit
import sys
import weakref
import zlib
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ddpd import _recorder, _threads
from ddpd._environment import job_variables
from ddpd._patching import call_without_dynamo

_checks: weakref.WeakSet[Check] = weakref.WeakSet()


class Check:
    """One check of one model. It runs for as long as its owner keeps it."""

    def __init__(self, label: str, group: dist.ProcessGroup | None) -> None:
        self.label = label
        self._is_on = True
        self._identity: dict[str, object] = {"model": label}
        self.set_group(group)
        _checks.add(self)

    def set_group(self, group: dist.ProcessGroup | None) -> None:
        """`group` has the ranks whose reports are compared. None stands for all."""
        group = group or dist.group.WORLD
        ranks = ranks_of(group) or list(range(group.size() if group else 1))
        name = f"{getattr(group, 'group_name', '')}/{zlib.crc32(str(ranks).encode())}"
        self._identity |= {"group": name, "group_size": len(ranks)}

    def before_forward(self) -> None:
        self.poll(has_failed=False)

    def optimizer_stepped(self, optimizer: Any) -> None:
        raise NotImplementedError

    def poll(self, has_failed: bool) -> None:
        """Reports the results that have arrived. `has_failed` says that the script is dying."""
        raise NotImplementedError

    def run(self, method: Callable[..., None], *args: Any) -> None:
        if not self._is_on:
            return
        try:
            call_without_dynamo(method, *args)
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError) as error:
            self._is_on = False
            _recorder.warn_once(
                f"the guard's {type(self).__name__} of model {self.label} is off: {error!r}"
            )

    def report(self, kind: str, step: int, **fields: object) -> None:
        """The fields are those of GuardReport, in daemon/analysis/guard_judge.hpp."""
        _recorder.send_report(self._identity | {"kind": kind, "step": step} | fields)


def ranks_of(group: dist.ProcessGroup | None) -> list[int]:
    """Returns none for a group that the script has made by hand."""
    try:
        return dist.get_process_group_ranks(group)
    except (KeyError, RuntimeError, ValueError):
        return []


def is_on(variable_for_off: str) -> bool:
    return _recorder.is_attached() and variable_for_off not in job_variables()


def optimizer_stepped(optimizer: Any) -> None:
    for check in call_without_dynamo(list, _checks):
        check.run(check.optimizer_stepped, optimizer)


@atexit.register
def poll_all() -> None:
    has_failed = hasattr(sys, "last_value") or sys.exc_info()[1] is not None
    for check in list(_checks) if _threads.is_rank() else ():
        check.run(check.poll, has_failed)
