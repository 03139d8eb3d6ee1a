"""A script that checkpoints every step, and says when it has finished its first."""

from __future__ import annotations

import itertools
import os
import time

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if os.path.exists("checkpoint"):
    model.load_state_dict(torch.load("checkpoint"))
for step in itertools.count():
    optimizer.zero_grad()
    model(torch.randn(8, 64)).square().mean().backward()
    optimizer.step()
    if step == 0:
        os.write(1, f"stepped {time.monotonic_ns()} {os.getpid()}\n".encode())
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "draft")
        os.replace("draft", "checkpoint")
    time.sleep(0.1)
