"""Starts an iterable in the middle, without loading a DataLoader's skipped batches."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils.data import DistributedSampler, dataloader

from ddpd._keep.notes import ItemsInfo

_SEQUENCES: tuple[type, ...] = (list, tuple, type(iter([])), type(iter(())), type(iter(range(0))))
_TORCHS_ITERATORS = (
    dataloader._SingleProcessDataLoaderIter,
    dataloader._MultiProcessingDataLoaderIter,
)


def _inside_enumerate(items: Any) -> tuple[Any, int | None]:
    """Returns what `items` enumerates and its next number; or else `items` and None."""
    reduced: Any = items.__reduce__() if type(items) is enumerate else (None, (items, None))
    return reduced[1][0], reduced[1][1]


def info_of(items: object) -> ItemsInfo:
    inner = _inside_enumerate(items)[0]
    sampler = getattr(inner, "_index_sampler", None)
    sampler = getattr(sampler, "sampler", sampler)
    length = epoch = None
    if isinstance(sampler, DistributedSampler):
        length, epoch = getattr(sampler, "total_size", None), getattr(sampler, "epoch", 0)
    elif type(inner) in _SEQUENCES:
        length = operator.length_hint(inner)
    return ItemsInfo(items.start if type(items) is range else None, length, epoch)


def has_worker_processes(items: object) -> bool:
    inner = _inside_enumerate(items)[0]
    return bool(getattr(inner, "num_workers", 0) or getattr(inner, "_num_workers", 0))


def skip(items: Iterable[Any], count: int) -> Iterator[Any]:
    """Returns an iterator over `items` that has passed `count` of them."""
    if count == 0:
        return iter(items)
    iterator, number = _inside_enumerate(iter(items))
    to_load = count
    if (
        type(iterator) in _TORCHS_ITERATORS
        and iterator._dataset_kind == dataloader._DatasetKind.Map
    ):
        # Worker processes have been given their first batches already.
        to_load = min(count, getattr(iterator, "_send_idx", 0) - getattr(iterator, "_rcvd_idx", 0))
        _consume(iterator._sampler_iter, count - to_load)
    _consume(iterator, to_load)
    return iterator if number is None else enumerate(iterator, number + count)


def _consume(iterator: Iterator[Any], count: int) -> None:
    collections.deque(itertools.islice(iterator, count), maxlen=0)
