"""A rank that is quicker than rank 0 finds no store, and c10d then sleeps for about half a second.

That would be most of a restart from standby, so such a rank first waits for the port.
"""

from __future__ import annotations

import functools
import socket
import sys
import time
from typing import Any

_PATIENCE = 10.0  # seconds; after that, c10d's own retries and its own error take over


def connect_without_delay() -> None:
    module = sys.modules.get("torch.distributed.rendezvous")
    create = getattr(module, "_create_c10d_store", None)
    if create is None:
        return

    @functools.wraps(create)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if len(args) >= 3 and args[2] != 0:
            _wait_for_port(args[0], args[1])
        return create(*args, **kwargs)

    vars(module)["_create_c10d_store"] = wrapper


def _wait_for_port(host: str, port: int) -> None:
    start = time.monotonic()
    while (waited := time.monotonic() - start) < _PATIENCE:
        try:
            socket.create_connection((host, port), timeout=1).close()
        except ConnectionRefusedError:
            time.sleep(max(0.001, waited / 50))
        except (OSError, OverflowError, TypeError):
            return
        else:
            return
