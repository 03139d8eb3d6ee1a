"""Optional helpers for training code. A script needs none of them to run under ddpd.

Importing this package does not import torch; using a collective does.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ddpd._recorder import record_end, record_start

if TYPE_CHECKING:
    from ddpd._collectives import all_gather, all_reduce_mean, all_reduce_sum
    from ddpd._distributed import init_distributed
    from ddpd._keep import keep, keep_trainer, resume
    from ddpd._python_hook import HookState

__all__ = [
    "HookState",
    "all_gather",
    "all_reduce_mean",
    "all_reduce_sum",
    "init_distributed",
    "keep",
    "keep_trainer",
    "record_end",
    "record_start",
    "resume",
]

_MODULE_OF = {
    "HookState": "_python_hook",
    "all_gather": "_collectives",
    "all_reduce_mean": "_collectives",
    "all_reduce_sum": "_collectives",
    "init_distributed": "_distributed",
    "keep": "_keep",
    "keep_trainer": "_keep",
    "resume": "_keep",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'ddpd' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"ddpd.{_MODULE_OF[name]}"), name)
    return value
