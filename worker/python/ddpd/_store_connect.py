"""Patches how torch makes the store at MASTER_PORT, so that the store outlives rank 0."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from ddpd._store_host import StoreHost

_AGENT_STORE = "TORCHELASTIC_USE_AGENT_STORE"
_OWNER = "DDPD_STORE_OWNER"  # the pid of rank 0, once its store host serves
_TIMEOUT = 10.0  # seconds; after that, c10d's own retries and its own error take over

_stores: _Stores | None = None


def patch() -> None:
    global _stores
    module = sys.modules.get("torch.distributed.rendezvous")
    create = getattr(module, "_create_c10d_store", None)
    # The worker may itself be a launcher, whose agent has the store.
    if create is None or (os.environ.get(_AGENT_STORE) != "False" and _OWNER not in os.environ):
        return
    try:
        stores = _stores = _Stores(
            create, *(int(os.environ[x]) for x in ("MASTER_PORT", "WORLD_SIZE"))
        )
    except (KeyError, ValueError):
        return
    vars(module)["_create_c10d_store"] = functools.wraps(create)(
        lambda *a, **k: stores.open(*a, **k)
    )


def reread_variables() -> None:
    if _stores is not None:
        _stores.world_size = int(os.environ["WORLD_SIZE"])


class _Stores:
    def __init__(self, create: Callable[..., Any], port: int, world_size: int) -> None:
        self._create = create
        self._port = port
        self.world_size = world_size
        self._default_groups = collections.Counter[int]()  # made so far, by their size
        self._host: StoreHost | None = None
        self._pid = os.getpid()
        is_rank_0 = os.environ.get("RANK") == "0" and int(os.getenv(_OWNER, self._pid)) == self._pid
        if is_rank_0 and world_size > 1:
            self._host = StoreHost(port)

    def open(self, *args: Any, **kwargs: Any) -> Any:
        import torch.distributed as dist
        from torch._C._distributed_c10d import PrefixStore, TCPStore

        given = inspect.signature(self._create).bind(*args, **kwargs).arguments
        address, port, rank, size = (given[x] for x in ("hostname", "port", "rank", "world_size"))
        if rank != 0:
            _wait_for_port(address, port)
        host = self._host if (port, rank, os.getpid()) == (self._port, 0, self._pid) else None
        if host and host.serve(address, given.get("use_libuv", True)):
            with host.watched():
                store = TCPStore(address, port, size, is_master=False, timeout=given["timeout"])
            # As under torchrun, torch then lets the script "host" a TCPStore on this port itself.
            os.environ.update({_AGENT_STORE: "True", _OWNER: str(self._pid)})
        else:
            with _no_agent_store():
                store = self._create(*args, **kwargs)
        if port != self._port:
            return store

        # The store outlives destroy_process_group(), and the next group would find stale keys.
        self._default_groups[size] += not dist.is_initialized()
        number = max(1, self._default_groups[size])
        if (size, number) == (self.world_size, 1):
            return store
        return PrefixStore(f"ddpd/{size}/{number}", store)


@contextlib.contextmanager
def _no_agent_store() -> Iterator[None]:
    """Turns _AGENT_STORE off, which older torches take to mean that every port has a server."""
    is_set = _OWNER in os.environ and os.environ.get(_AGENT_STORE) == "True"
    if is_set:
        os.environ[_AGENT_STORE] = "False"
    try:
        yield
    finally:
        if is_set:
            os.environ[_AGENT_STORE] = "True"


def _wait_for_port(host: str, port: int) -> None:
    """Polls until the store listens. c10d's own retry sleeps 0.5 s, most of a standby's restart."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < _TIMEOUT:
        try:
            socket.create_connection((host, port), timeout=1).close()
        except ConnectionRefusedError:
            time.sleep(max(0.001, waited / 50))
        except (OSError, OverflowError, TypeError):
            return
        else:
            return
