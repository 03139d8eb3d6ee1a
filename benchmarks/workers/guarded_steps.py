"""`guarded_steps.py WORKLOAD`: times a step, and the parts that the guard changes."""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from contest import Work, hook_alone, keep_freed_memory
from models import WORKLOADS
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ddpd._checksums import checksums_of

PAIRS = 12  # of models, since each has a speed of its own


def wrap(module: nn.Module, is_guarded: bool) -> DistributedDataParallel:
    for variable in ("DDPD_NO_FINITE_CHECK", "DDPD_NO_REPLICA_CHECK"):
        os.environ.pop(variable, None)
        if not is_guarded:
            os.environ[variable] = "1"
    return DistributedDataParallel(module)


def step_of(model: DistributedDataParallel, inputs: torch.Tensor) -> Work:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


def seconds_for(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def extra_seconds(make: Callable[[bool], Work], rounds: int) -> list[float]:
    """Returns the median time that the guard adds, for each pair. The two take turns."""
    extras = []
    for pair in range(PAIRS):
        works = {is_guarded: make(is_guarded) for is_guarded in (pair % 2 == 0, pair % 2 == 1)}
        differences = []
        for number in range(rounds):
            times = {key: seconds_for(works[key]) for key in sorted(works, reverse=number % 2 == 0)}
            differences.append(times[True] - times[False])
        extras.append(statistics.median(differences))
    return extras


keep_freed_memory()
dist.init_process_group("gloo")
workload = WORKLOADS[sys.argv[1]]
module, batch = workload.model(), torch.randn(workload.batch)
parameters = list(module.parameters())


def reduction(is_guarded: bool) -> Work:
    flat = nn.Linear(sum(map(torch.numel, parameters)), 1, bias=False)
    return hook_alone(wrap(flat, is_guarded))


def tiny_step(is_guarded: bool) -> Work:
    """It has as many parameters as the real model, and so as much bookkeeping."""
    tiny = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in parameters))
    return step_of(wrap(tiny, is_guarded), torch.randn(2, 2))


whole = step_of(wrap(module, is_guarded=False), batch)
result = {
    "step": [seconds_for(whole) for _ in range(25)][5:],
    "checksums": [seconds_for(lambda: checksums_of(parameters)) for _ in range(9)],
    "reduction": extra_seconds(reduction, 30),
    "bookkeeping": extra_seconds(tiny_step, 50),
}
if dist.get_rank() == 0:
    print("result", json.dumps(result))
dist.destroy_process_group()
