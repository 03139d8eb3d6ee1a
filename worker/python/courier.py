"""The store proxy for a torch with no native build. helpers/store_proxy/main.cpp describes it."""

from __future__ import annotations

import datetime
import os
import sys
import threading
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from torch._C._distributed_c10d import TCPStore

_stdout_lock = threading.Lock()


def _exit_with_error(error: Exception) -> NoReturn:
    print(str(error).partition("\n")[0], file=sys.stderr, flush=True)
    os._exit(1)


def _print(message: bytes) -> None:
    with _stdout_lock:
        sys.stdout.buffer.write(message + b"\n")
        sys.stdout.buffer.flush()


def _deliver(store: TCPStore, inbox: str) -> None:
    try:
        store.set_timeout(datetime.timedelta(days=20))
        while True:
            _print(store.queue_pop(inbox))
    except Exception as error:
        _exit_with_error(error)


def _proxy(host: str, port: str, inbox: str, seconds: str, listening: str | None = None) -> None:
    import torch
    from torch._C._distributed_c10d import TCPStore

    if not hasattr(TCPStore, "queue_push"):
        raise RuntimeError(
            f"the store of torch {torch.__version__} has no queues; use 2.10 or later"
        )
    timeout = datetime.timedelta(seconds=int(seconds))
    store = TCPStore(
        host,
        int(port),
        is_master=listening is not None,
        timeout=timeout if listening else min(timeout, datetime.timedelta(seconds=3)),
        wait_for_workers=False,
        master_listen_fd=None if listening is None else int(listening),
    )
    store.set_timeout(timeout)
    _print(b"")
    for queue in filter(None, (inbox, os.environ.get("DDPD_PRIVATE_QUEUE"))):
        reader = TCPStore(host, int(port), timeout=timeout, wait_for_workers=False)
        threading.Thread(target=_deliver, args=(reader, queue), daemon=True).start()
    for line in sys.stdin.buffer:
        queue, _, message = line.decode().rstrip("\n").partition(" ")
        store.queue_push(queue, message)
    store.num_keys()
    os._exit(0)


if __name__ == "__main__":
    try:
        _proxy(*sys.argv[1:])
    except Exception as error:
        _exit_with_error(error)
