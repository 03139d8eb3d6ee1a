"""Times each training step: `tuned_steps.py STEPS [STEP RATE]`.

With STEP and RATE, each rank sets its end of the link to that rate before that step.
"""

from __future__ import annotations

import json
import subprocess
import sys
import time

import torch
import torch.distributed as dist
from contest import keep_freed_memory
from torch import nn

LAYERS, WIDTH, BATCH = 4, 1024, 32


def set_link(rate: str) -> None:
    tbf = ["tbf", "rate", rate, "burst", "256kb", "latency", "20ms"]
    subprocess.run(["tc", "qdisc", "replace", "dev", "wire", "root", *tbf], check=True)


keep_freed_memory()
dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))), bucket_cap_mb=4
)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
inputs = torch.randn(BATCH, WIDTH)
rates = {int(sys.argv[2]): sys.argv[3]} if len(sys.argv) > 2 else {}
times = []
for step in range(int(sys.argv[1])):
    if step in rates:
        set_link(rates[step])
    start = time.perf_counter()
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    times.append(time.perf_counter() - start)
if dist.get_rank() == 0:
    print("result", json.dumps(times))
dist.destroy_process_group()
