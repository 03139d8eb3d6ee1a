"""Times the wait for a DataLoader's next batch, and counts its samples."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch

from ddpd import _meter, _threads
from ddpd._patching import Function, when_imported, wrap
from ddpd._protocol import Activity, Variable
from ddpd._steps import tracker

# Is told of each DataLoader before it is iterated, once the script has called ddpd.keep().
loader_listener: Callable[[Any], None] | None = None

_is_loading = False  # a dataset may read from a loader of its own
_plain_sampler = 0  # the id() of the latest one that gave a batch of its size


def patch() -> None:
    when_imported("torch.utils.data.dataloader", _patch)
    when_imported(
        "torch.utils.data._utils.signal_handling",
        lambda module: wrap(module, "_set_worker_signal_handlers", _shielding_worker),
    )


def _shielding_worker(set_handlers: Function) -> Function:
    def wrapper() -> None:
        set_handlers()
        if Variable.KEEP_HOLDS_TERM in os.environ:
            from ddpd._keep.signals import shield_loader_worker

            shield_loader_worker()

    return wrapper


def _patch(module: ModuleType) -> None:
    wrap(module.DataLoader, "__iter__", _timed)  # it starts the loader's processes
    wrap(module._BaseDataLoaderIter, "__next__", _timed)


def _timed(method: Function) -> Function:
    gives_batch = method.__name__ == "__next__"

    def wrapper(self: Any) -> Any:
        global _is_loading
        if _is_loading or not _threads.is_training_thread():
            return method(self)
        _is_loading = True
        tracker.begin_loading()
        _meter.activity_begin(Activity.DATA)
        try:
            if loader_listener is not None and not gives_batch:
                loader_listener(self)
            result = method(self)
        finally:
            _is_loading = False
            _meter.activity_end()
            tracker.watch_for_forward()
        if gives_batch:
            _note_batch(result, self._index_sampler)
        return result

    return wrapper


def _note_batch(batch: object, sampler: object) -> None:
    """Its first dimension counts samples if that is the loader's batch size, or was so before."""
    global _plain_sampler
    samples = 0
    with contextlib.suppress(Exception):  # a batch or a sampler may be of any class
        rows, size = _rows_of(batch), sampler.batch_size  # type: ignore[attr-defined]
        if rows == size:
            _plain_sampler = id(sampler)
        if rows <= size and _plain_sampler == id(sampler):
            samples = rows
    _meter.note_batch(id(sampler), samples)


def _rows_of(batch: object, depth: int = 3) -> int:
    """Returns the length of the first tensor near the top of a nested batch, or 0."""
    if isinstance(batch, torch.Tensor):
        return batch.size(0) if batch.dim() > 0 else 0
    if depth > 0 and isinstance(batch, (Mapping, list, tuple)):
        for item in itertools.islice(batch.values() if isinstance(batch, Mapping) else batch, 8):
            if rows := _rows_of(item, depth - 1):
                return rows
    return 0
