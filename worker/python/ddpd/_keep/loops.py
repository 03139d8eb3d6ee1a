"""Tracks the positions of the loops that use ddpd.resume(), and brings them back to noted ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from ddpd import _recorder
from ddpd._keep import loaders
from ddpd._keep.notes import ItemsInfo, Position
from ddpd._keep.random_state import Generators, RandomState

_END = object()


class Listener(Protocol):
    def is_kept(self, items: object) -> bool: ...

    def on_loops_entered(self) -> None: ...

    def on_arrival(self, losses: list[str], has_skipped_loops: bool) -> None:
        """The loops are at the positions from which they go on, or at their first item."""

    def on_boundary(self, had_inner_loop: bool) -> bool:
        """An iteration has ended. Returns whether to end its loop."""

    def on_fetched(self, has_item: bool) -> None: ...

    def on_loops_left(self) -> None: ...


@dataclasses.dataclass(eq=False)
class _Loop:
    ordinal: int
    items: ItemsInfo
    begins_epoch: bool = False
    count: int = 0
    start_random: RandomState = dataclasses.field(default_factory=dict)
    item_random: RandomState | None = None
    inner_loops: int = 0  # in the current iteration
    inner_epoch: int = -1  # the highest of those loops

    def open_inner(self, items: ItemsInfo) -> _Loop:
        begins_epoch = items.epoch is not None and items.epoch > self.inner_epoch
        if begins_epoch:
            self.inner_epoch = items.epoch or 0
        self.inner_loops += 1
        return _Loop(self.inner_loops - 1, items, begins_epoch)


class Loops:
    def __init__(self, generators: Generators, listener: Listener) -> None:
        self._generators = generators
        self._listener = listener
        self._root = _Loop(0, ItemsInfo(None, None, None))  # stands for the script
        self._open: list[_Loop] = []
        self._target: list[Position] | None = []  # None once the loops have arrived
        self._scale = (1, 1)
        self._losses: list[str] = []  # on the way to the target
        self._has_skipped_loops = False
        self.has_lost_position = False

    def go_to(self, positions: list[Position], old_world_size: int, world_size: int) -> None:
        self._target = positions
        self._scale = old_world_size, world_size

    def depth(self) -> int:
        return len(self._open)

    def positions(self, after_this_iteration: bool = False) -> list[Position]:
        return [
            Position(
                loop.ordinal,
                loop.count + (after_this_iteration and loop is self._open[-1]),
                loop.start_random,
                loop.item_random,
                loop.items,
                loop.begins_epoch,
            )
            for loop in self._open
        ]

    def iterate(self, items: Iterable[Any]) -> Iterator[Any]:
        depth = len(self._open)
        outer = self._open[-1] if self._open else self._root
        loop = outer.open_inner(loaders.info_of(items))
        target = self._target[depth] if self._target and depth < len(self._target) else None
        if (
            target
            and target.begins_epoch
            and loop.begins_epoch
            and loop.items.epoch == target.items.epoch
        ):
            # A script that has restored its own epoch counter comes here at once.
            loop.ordinal, outer.inner_loops = target.ordinal, target.ordinal + 1
            self._has_skipped_loops = False
        if target and loop.ordinal < target.ordinal:
            self._has_skipped_loops = True
            return  # it had ended
        if target and type(items) is range and target.items.start is not None:
            # It may start at the epoch of the script's own checkpoint now.
            items = range(target.items.start, items.stop, items.step)
            loop.items = target.items
        self._open.append(loop)
        try:
            if depth == 0:
                self._listener.on_loops_entered()
            yield from self._run(loop, depth, self._start(loop, items, target), target)
        finally:
            if loop in self._open:
                del self._open[depth:]
                if depth == 0:
                    self._listener.on_loops_left()

    def _start(self, loop: _Loop, items: Iterable[Any], target: Position | None) -> Iterator[Any]:
        if target:
            self._generators.set(target.start_random)
            loop.count = target.count
            if loop.items.epoch is not None:  # so that as many samples are done
                loop.count = loop.count * self._scale[0] // self._scale[1]
            self._compare(target.items, loop.items)
        loop.start_random = self._generators.get()
        # A loader that is kept, such as torchdata's StatefulDataLoader, goes on by itself.
        is_kept = self._listener.is_kept(items)
        iterator = loaders.skip(items, 0 if is_kept else loop.count)
        if self._target is not None and len(self._open) >= len(self._target):
            if loop.count > 0 and loaders.has_worker_processes(items) and not is_kept:
                self._losses.append(
                    "the random state of the DataLoader's workers, which matters only if the "
                    "dataset draws random numbers"
                )
            self._arrive()
        return iterator

    def _compare(self, then: ItemsInfo, now: ItemsInfo) -> None:
        if then.epoch != now.epoch:
            self._losses.append(
                f"the order of the samples, since the sampler's epoch was {then.epoch} and is "
                f"{now.epoch} now"
            )
        if then.length != now.length and self._scale[0] == self._scale[1]:
            self._losses.append(
                f"the position in a loop, which had {then.length} items and has {now.length} now"
            )

    def _arrive(self, *losses: str) -> None:
        self._target = None
        self._listener.on_arrival([*self._losses, *losses], self._has_skipped_loops)

    def _run(
        self, loop: _Loop, depth: int, iterator: Iterator[Any], target: Position | None
    ) -> Iterator[Any]:
        item = next(iterator, _END)
        if item is _END and self._target is not None:
            self._arrive("the position in a loop, which now ends before that")
        if item is _END:
            self._listener.on_fetched(False)
        if self._target and target and target.item_random:  # it may shuffle for an inner loop
            self._generators.set(target.item_random)
        had_inner_loop = True
        while item is not _END:
            loop.item_random = self._generators.get() if had_inner_loop else None
            loop.inner_loops, loop.inner_epoch = 0, -1
            yield item
            if loop not in self._open:
                self._lose_position()
                yield from iterator
                return
            if self._target is not None:
                self._arrive("the position of an inner loop, which the script did not reach again")
            del self._open[depth + 1 :]
            loop.count += 1
            had_inner_loop = loop.inner_loops > 0
            must_end = self._listener.on_boundary(had_inner_loop)
            item = _END if must_end else next(iterator, _END)
            self._listener.on_fetched(item is not _END)

    def _lose_position(self) -> None:
        self.has_lost_position = True
        _recorder.warn_once(
            "an iterator from ddpd.resume() is used across iterations of another, so it would "
            "start afresh after a restart. Nest the loops, or give ddpd.resume() their zip()"
        )
