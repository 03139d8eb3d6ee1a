"""Forks the process that hosts the workers' store: see protocol/store_host.hpp."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import socket
import warnings
from collections.abc import Iterator
from typing import NoReturn

from ddpd._environment import LIBRARY_FOLDER


class StoreHost:
    """Make it during torch's import, so the fork inherits no GPU context and none of the data."""

    def __init__(self, port: int) -> None:
        self._library = ctypes.CDLL(os.path.join(LIBRARY_FOLDER, "libddpd_placement.so"))
        self._library.ddpd_watch_store_host.restype = ctypes.c_void_p
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._is_serving: bool | None = None
        with theirs, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about fork() with BLAS's threads
            child = os.fork()
            if child == 0:
                _host(self._library, theirs, port)
        with contextlib.suppress(ChildProcessError):  # the script ignores SIGCHLD
            os.waitpid(child, 0)

    def serve(self, address: str, use_libuv: bool) -> bool:
        """Returns whether the store listens. It cannot if something else has the port."""
        if self._is_serving is None:
            self._is_serving = False
            with contextlib.suppress(OSError):
                self._socket.settimeout(None)
                self._socket.send(bytes([use_libuv]) + address.encode())
                self._is_serving = bool(self._socket.recv(1))
        return self._is_serving

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Ends this process with an error if the store host dies meanwhile."""
        watch = self._library.ddpd_watch_store_host(self._socket.fileno())
        try:
            yield
        finally:
            self._library.ddpd_unwatch_store_host(ctypes.c_void_p(watch))


def _host(library: ctypes.CDLL, owner: socket.socket, port: int) -> NoReturn:
    try:
        from torch._C._distributed_c10d import TCPStore

        gc.disable()  # objects of the parent would close descriptors that are now the store's
        library.ddpd_become_store_host(owner.fileno())
        owner.settimeout(None)
        request = owner.recv(1024)
        use_libuv, address = bool(request[0]), request[1:].decode()
        _store = TCPStore(
            address, port, is_master=True, wait_for_workers=False, use_libuv=use_libuv
        )
        owner.send(b"+")
        library.ddpd_keep_store(owner.fileno(), port)
    finally:
        os._exit(0)
