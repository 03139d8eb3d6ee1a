"""Whole training steps: `steps.py WORKLOAD ROUNDS REPEATS {contestant: hook}`."""

from __future__ import annotations

import json
import sys
from typing import Any

import torch
import torch.distributed as dist
from contest import PlainDDP, Work, contest, hooked, keep_freed_memory
from models import WORKLOADS, Workload
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook


def trainer(workload: Workload, hook: Any) -> Work:
    model = workload.model()
    if isinstance(hook, dict):
        model = hooked(model, hook, workload.bucket_cap_mb)
    elif hook != "no DDP":
        model = PlainDDP(model, bucket_cap_mb=workload.bucket_cap_mb)
        if hook == "stock fp16":
            model.register_comm_hook(None, fp16_compress_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs = torch.randn(workload.batch)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        if hook == "no DDP":
            dist.barrier()  # since no data-parallel step is faster than its slowest rank
        optimizer.step()

    return step


keep_freed_memory()
dist.init_process_group("gloo")
chosen = WORKLOADS[sys.argv[1]]
contestants = {name: trainer(chosen, hook) for name, hook in json.loads(sys.argv[4]).items()}
contest(contestants, rounds=int(sys.argv[2]), repeats=int(sys.argv[3]))
dist.destroy_process_group()
