"""Whole training steps: `steps.py small|large ROUNDS REPEATS {contestant: hook}`."""

from __future__ import annotations

import json
import sys
from typing import Any

import torch
import torch.distributed as dist
from contest import PlainDDP, Work, contest, hooked, keep_freed_memory
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

# Layers, width, batch and bucket_cap_mb.
WORKLOADS = {"small": (32, 256, 16, 0.25), "large": (4, 2048, 32, None)}


def trainer(workload: str, hook: Any) -> Work:
    layers, width, batch, bucket_cap_mb = WORKLOADS[workload]
    module = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))
    if isinstance(hook, dict):
        model = hooked(module, hook, bucket_cap_mb)
    else:
        model = PlainDDP(module, bucket_cap_mb=bucket_cap_mb)
        if hook == "stock fp16":
            model.register_comm_hook(None, fp16_compress_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs = torch.randn(batch, width)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


keep_freed_memory()
dist.init_process_group("gloo")
contestants = {name: trainer(sys.argv[1], hook) for name, hook in json.loads(sys.argv[4]).items()}
contest(contestants, rounds=int(sys.argv[2]), repeats=int(sys.argv[3]))
dist.destroy_process_group()
