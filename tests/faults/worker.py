"""Trains forever, logs wrong gradients, and misbehaves on command.

worker.cpp does the same, but keeps no state.
"""

import contextlib
import itertools
import mmap
import os
import random
import signal
import struct
import subprocess
import time
from pathlib import Path

import torch
import torch.distributed as dist

import ddpd


class Probe(torch.nn.Module):
    """A model whose every gradient equals its input."""

    def __init__(self):
        super().__init__()
        self.small = torch.nn.Parameter(torch.zeros(16, 24))
        self.large = torch.nn.Parameter(torch.zeros(300, 256))
        self.table = torch.nn.Embedding(8, 4, sparse=True)

    def forward(self, value):
        return (self.small.sum() + self.large.sum() + self.table(torch.arange(8)).sum()) * value


def scribble(seed):
    with mmap.mmap(int(os.environ["DDPD_REGION"].split(":")[0]), 0) as memory:
        memory[:] = random.Random(seed).randbytes(len(memory))


def flood(seed):
    for _ in range(8000):
        print("x" * 999, end="\n\r"[seed % 2])


def detach(_seed):
    def ignore():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    subprocess.run(["setsid", "--fork", "sleep", "600"], preexec_fn=ignore, check=True)


dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
model = torch.nn.parallel.DistributedDataParallel(Probe(), bucket_cap_mb=0.1)
progress = os.open(f"progress-{rank}", os.O_WRONLY | os.O_CREAT)
optimizer = torch.optim.SGD([model.module.small, model.module.large], lr=1)
ddpd.keep(model=model, optimizer=optimizer)
first_step = None
for step in ddpd.resume(itertools.count(1)):
    if not all((one == 1 - step).all() for one in optimizer.param_groups[0]["params"]):
        Path("wrong").write_text(f"rank {rank}, step {step}: the kept weights are another step's")
    if first_step is None and rank == 0:
        Path("draft-0").write_text(str(first_step := step))
        Path("draft-0").rename("first-step")
    factor = 8 + step % 7
    model(factor * (rank + 1)).backward()
    for parameter in model.parameters():
        error = parameter.grad.to_dense() / (factor * (world_size + 1) / 2) - 1
        if not error.abs().max() <= float(os.environ["TOLERANCE"]):
            Path("wrong").write_text(f"rank {rank}, step {step}")
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad.fill_(1)
    optimizer.step()
    model.zero_grad()
    os.pwrite(progress, struct.pack("qq", os.getpid(), step), 0)
    with contextlib.suppress(FileNotFoundError):
        order, seed = Path(f"order-{rank}").read_text().split()
        os.unlink(f"order-{rank}")
        {"scribble": scribble, "flood": flood, "detach": detach}[order](int(seed))
    time.sleep(0.01)
