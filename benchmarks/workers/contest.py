"""Times contestants in turn, in one set of processes, so that all meet the same noise."""

from __future__ import annotations

import ctypes
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

Work = Callable[[], object]


class PlainDDP(DistributedDataParallel):
    """DDP with none of ddpd's patches: unhooked and unmonitored."""


for _name, _method in vars(DistributedDataParallel).items():
    if getattr(_method, "__globals__", {}).get("__package__") == "ddpd":
        setattr(PlainDDP, _name, _method.__wrapped__)


def hooked(
    module: nn.Module, hook: dict[str, object], bucket_cap_mb: float | None = None
) -> DistributedDataParallel:
    """Under this hook in place of the job's, by the variables that the daemon would set."""
    for variable in [name for name in os.environ if name.startswith("DDPD_HOOK")]:
        del os.environ[variable]
    for option, value in hook.items():
        os.environ["DDPD_HOOK" if option == "name" else f"DDPD_HOOK_OPTION_{option}"] = str(value)
    return DistributedDataParallel(module, bucket_cap_mb=bucket_cap_mb)


def hook_alone(
    model: DistributedDataParallel, fill: Callable[[torch.Tensor], object] | None = None
) -> Work:
    """Hands the model's one bucket to its hook, as a rank in join() does, and waits for it."""
    (bucket,) = model.reducer._get_zeros_like_grad_buckets()

    def work() -> None:
        if fill:
            fill(bucket.buffer())
        model.reducer._run_comm_hook(bucket).wait()

    return work


def _bytes_sent() -> int:
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "lo")
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[9]) for line in lines if line.split()[0] == f"{interface}:")


def contest(contestants: dict[str, Work], rounds: int, repeats: int) -> None:
    """Rank 0 prints, for each, the median time in each round and the bytes that it sent."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    sent = dict.fromkeys(contestants, 0)
    for work in contestants.values():
        for _ in range(3):
            work()
    for number in range(rounds):
        for name in list(contestants)[:: -1 if number % 2 else 1]:
            dist.barrier()
            contestants[name]()  # brings its memory back into the caches
            taken = []
            sent[name] -= _bytes_sent()
            for _ in range(repeats):
                start = time.perf_counter()
                contestants[name]()
                taken.append(time.perf_counter() - start)
            sent[name] += _bytes_sent()
            times[name].append(statistics.median(taken))
    dist.barrier()
    if dist.get_rank() == 0:
        per_call = {name: total / rounds / repeats for name, total in sent.items()}
        print("result", json.dumps({"times": times, "bytes": per_call}))


def keep_freed_memory() -> None:
    """Stops malloc from giving memory back to the kernel.

    Whichever contestant's gradients lie at the top of the heap would otherwise pay 16,000 page
    faults in every step that the others do not.
    """
    trim_threshold, mmap_threshold = -1, -3
    for parameter, value in ((trim_threshold, 1 << 30), (mmap_threshold, 32 << 20)):
        ctypes.CDLL(None).mallopt(parameter, value)
