"""Times the wait for a DataLoader's next batch, and counts its samples."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch

from ddpd import _meter, _threads
from ddpd._patching import Function, when_imported, wrap
from ddpd._protocol import Activity
from ddpd._steps import tracker

_is_loading = False  # a dataset may read from a loader of its own


def patch() -> None:
    when_imported("torch.utils.data.dataloader", _patch)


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
            result = method(self)
        finally:
            _is_loading = False
            _meter.activity_end()
            tracker.watch_for_forward()
        if gives_batch:
            _meter.note_batch(id(self._index_sampler), _samples_in(result, self))
        return result

    return wrapper


def _samples_in(batch: object, iterator: Any) -> int:
    """Returns 0 unless the batch's first dimension agrees with the loader's batch size."""
    size = getattr(iterator._index_sampler, "batch_size", None)
    rows = _rows_of(batch)
    if not isinstance(size, int) or rows > size:
        return 0
    with contextlib.suppress(TypeError):  # a stream of data has no length
        if rows == size or iterator._num_yielded == len(iterator):
            return rows
    return 0


def _rows_of(batch: object, depth: int = 3) -> int:
    """Returns the length of the first tensor near the top of a nested batch, or 0."""
    if isinstance(batch, torch.Tensor):
        return batch.size(0) if batch.dim() > 0 else 0
    if depth > 0 and isinstance(batch, (Mapping, list, tuple)):
        for item in itertools.islice(batch.values() if isinstance(batch, Mapping) else batch, 8):
            if rows := _rows_of(item, depth - 1):
                return rows
    return 0
