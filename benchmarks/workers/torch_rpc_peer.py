"""The peer of the rpc hook: a parameter server on torch.distributed.rpc.

With its default options it uses shared memory within a host. Rank 0 starts the server, which
is this file as a program.
"""

from __future__ import annotations

import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import rpc

_lock = threading.Lock()
_waiting: list[tuple[torch.Tensor, torch.futures.Future[torch.Tensor]]] = []
_server: subprocess.Popen[bytes] | None = None


@rpc.functions.async_execution
def average(gradient: torch.Tensor, ranks: int) -> torch.futures.Future[torch.Tensor]:
    future: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    with _lock:
        _waiting.append((gradient, future))
        if len(_waiting) < ranks:
            return future
        arrived = _waiting.copy()
        _waiting.clear()
    total = arrived[0][0]
    for other, _ in arrived[1:]:
        total += other
    mean = (total.coalesce() if total.is_sparse else total).div_(ranks)
    for _, waiter in arrived:
        waiter.set_result(mean)
    return future


def _join(name: str, rank: int, ranks: int, tcp_only: bool) -> None:
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=Path("rpc-store").absolute().as_uri(),
        _transports=["uv"] if tcp_only else None,
        _channels=["basic"] if tcp_only else None,
    )
    rpc.init_rpc(name, rank=rank, world_size=ranks + 1, rpc_backend_options=options)


def averaging(source: torch.Tensor, tcp_only: bool) -> Callable[[], object]:
    global _server
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if rank == 0:
        _server = subprocess.Popen([sys.executable, __file__, str(ranks), str(tcp_only)])
    _join(f"worker{rank}", rank, ranks, tcp_only)

    def work() -> object:
        gradient = source.clone() if source.is_sparse else source
        return rpc.rpc_sync("server", average, (gradient, ranks))

    return work


def shut_down() -> None:
    if rpc._is_current_rpc_agent_set():
        rpc.shutdown()
    if _server:
        _server.wait()


if __name__ == "__main__":
    _join("server", int(sys.argv[1]), int(sys.argv[1]), sys.argv[2] == "True")
    rpc.shutdown()
