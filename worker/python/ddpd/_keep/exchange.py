"""Lets the ranks take a decision together, through their store.

It adds no collective, so it works from any thread and beside any backend. It sends only JSON.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ddpd import _recorder

_GIVEN_UP = "ddpd/keep/given_up"
_WARN_AFTER = 60.0
_TIMEOUT = 3600.0  # seconds; another rank may be reading a large checkpoint


class Cancelled(Exception):
    """The attempt is ending, or a rank has given up, so the others may never answer."""


class Exchange:
    def __init__(self, name: str, is_cancelled: Callable[[], bool], warns: bool) -> None:
        """All ranks must make those of one name in the same order. Each is for one thread."""
        self.rank, self.size = 0, 1
        self._is_cancelled = is_cancelled
        self._warns = warns
        self._rounds = itertools.count()
        self.store: Any = None
        if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
            shared = dist.distributed_c10d._get_default_store()
            store = self._shared = (
                shared.clone() if hasattr(shared, "clone") else shared
            )  # a wait locks a client
            number = store.add(f"ddpd/keep/{name}/users/{self.rank}", 1)
            self.store = vars(dist)["PrefixStore"](f"ddpd/keep/{name}/{number}", store)

    def decide(self, value: object, choose: Callable[[list[Any]], Any]) -> Any:
        """Returns on every rank what `choose` makes, on rank 0, of all ranks' values."""
        if self.store is None:
            return json.loads(json.dumps(choose([json.loads(json.dumps(value))])))
        number, store = next(self._rounds), self.store
        store.set(f"{number}/{self.rank}", json.dumps(value))
        store.add(f"{number}/count", 1)
        if self.rank != 0:
            self._wait_until(lambda: store.check([f"{number}/result"]))
            result = store.get(f"{number}/result")
        else:
            self._wait_until(lambda: store.add(f"{number}/count", 0) == self.size)
            values = store.multi_get([f"{number}/{rank}" for rank in range(self.size)])
            result = json.dumps(choose([json.loads(one) for one in values]))
            store.set(f"{number}/result", result)
            for stale in (f"{number}/count", f"{number - 1}/result"):
                store.delete_key(stale)
        store.delete_key(f"{number}/{self.rank}")
        return json.loads(result)

    def give_up(self) -> None:
        """Has all ranks' Exchanges stop waiting, since this rank will not answer again."""
        if self.store is not None:
            with contextlib.suppress(RuntimeError):  # the store may be what has failed
                self._shared.set(_GIVEN_UP, "")

    def broadcast(self, make: Callable[[], object]) -> Any:
        return self.decide(None, lambda _: make())

    def barrier(self) -> None:
        self.broadcast(lambda: None)

    # It polls, since a thread that is blocked in the store cannot be ended.
    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        start = time.monotonic()
        while not is_done():
            waited = time.monotonic() - start
            if self._is_cancelled() or (waited > 1 and self._shared.check([_GIVEN_UP])):
                raise Cancelled
            if self._warns and waited > _WARN_AFTER:
                _recorder.warn_once(
                    "ddpd.keep() has waited a minute for other ranks. Every rank must call it, and "
                    "run the training loops that use ddpd.resume()"
                )
            if waited > _TIMEOUT:
                raise RuntimeError("ddpd.keep: the other ranks have not answered for an hour")
            time.sleep(min(0.0005 + waited / 10, max(0.02, self.size / 5000)))
