"""`tuned_steps.py SOCKET`: obeys the lines that it reads there, and answers each with a line.

For `steps N` it trains, and answers with each step's time. `rate RATE` caps its end of the link.
"""

from __future__ import annotations

import json
import socket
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


def timed_step() -> float:
    start = time.perf_counter()
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    return time.perf_counter() - start


with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[1])
    with connection.makefile("rw") as driver:
        for order, value in map(str.split, iter(driver.readline, "")):
            if order == "rate":
                set_link(value)
            times = [timed_step() for _ in range(int(value) if order == "steps" else 0)]
            print(json.dumps(times), file=driver, flush=True)
dist.destroy_process_group()
