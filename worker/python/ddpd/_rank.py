"""Starts the monitoring of a process when it becomes a rank, by making a group or a DDP model."""

from __future__ import annotations

import os
from typing import Any

import torch.distributed as dist

from ddpd import (
    _activities,
    _device,
    _failures,
    _meter,
    _recorder,
    _stacks,
    _steps,
    _threads,
    _wait_timing,
)
from ddpd._patching import Function, wrap
from ddpd._protocol import Milestone

_started_in = 0  # a process id, since a fork may become a rank of its own
_spawned_as: tuple[int, int] | None = None  # a process id and a rank


def patch() -> None:
    def after(update: Function) -> Function:
        def wrapper(group: Any) -> None:
            update(group)
            if isinstance(group, dist.ProcessGroup) and not _is_fake(group):
                _take_own_region(group.rank(), group.size())
                start()
                _steps.tracker.start()
            elif group is None:
                _meter.forget_groups()

        return wrapper

    wrap(dist.distributed_c10d, "_update_default_pg", after)


def _is_fake(group: dist.ProcessGroup) -> bool:
    """torch's stand-in for tracing has ranks that do not exist."""
    try:
        return str(dist.get_backend(group)) == "fake"
    except (RuntimeError, ValueError):  # torch has not listed the group yet
        return False


def start() -> None:
    global _started_in
    if _started_in == os.getpid():
        return
    _started_in = os.getpid()
    _recorder.note_milestone(Milestone.BECAME_RANK)
    _meter.start_rank()
    _threads.start()
    _stacks.serve()
    _failures.watch_end_of_script()
    _wait_timing.observe_collectives(_device.use)
    _activities.time_garbage_collection()


def _take_own_region(rank: int, world_size: int) -> None:
    """If there are more ranks than workers, the script has started them, as by mp.spawn."""
    global _spawned_as
    if 0 < _recorder.job_world_size() < world_size and _spawned_as != (os.getpid(), rank):
        _spawned_as = os.getpid(), rank
        _recorder.become_spawned_rank(rank)
        _stacks.name_file_for(rank)
