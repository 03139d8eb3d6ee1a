"""`guarded_steps.py WORKLOAD ROUNDS`: times the steps of one model, with the guard and without."""

from __future__ import annotations

import json
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from contest import keep_freed_memory
from torch import nn

from ddpd._checksums import checksums_of

keep_freed_memory()
dist.init_process_group("gloo")
if sys.argv[1] == "transformer":
    layers = [nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True) for _ in range(6)]
    inputs = torch.randn(2, 64, 384)
else:
    layers, inputs = [nn.Linear(2048, 2048) for _ in range(4)], torch.randn(32, 2048)
module = nn.Sequential(*layers)
optimizer = torch.optim.SGD(module.parameters(), lr=1e-3)


def time_steps(is_guarded: bool) -> float:
    """Each call wraps the same parameters anew, so that both contestants use the same memory."""
    for variable in ("DDPD_NO_FINITE_CHECK", "DDPD_NO_REPLICA_CHECK"):
        os.environ.pop(variable, None)
        if not is_guarded:
            os.environ[variable] = "1"
    model = nn.parallel.DistributedDataParallel(module)
    times = []
    for _ in range(9):
        began = time.perf_counter()
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        times.append(time.perf_counter() - began)
    return statistics.median(times[2:])


times: dict[str, list[float]] = {"peer": [], "ours": [], "checksums": []}
for number in range(int(sys.argv[2])):
    for name in ("peer", "ours")[:: -1 if number % 2 else 1]:
        times[name].append(time_steps(is_guarded=name == "ours"))
    began = time.perf_counter()
    checksums_of(list(module.parameters()))
    times["checksums"].append(time.perf_counter() - began)
if dist.get_rank() == 0:
    print("result", json.dumps(times))
dist.destroy_process_group()
