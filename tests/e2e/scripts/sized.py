"""Trains until the file `done` exists. It checks each gradient, and logs each step."""

import itertools
import os
import time

import torch
import torch.distributed as dist
from torch import nn

import ddpd

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
model = nn.parallel.DistributedDataParallel(nn.Linear(20000, 1, bias=False))
nn.init.zeros_(model.module.weight)
optimizer = torch.optim.SGD(model.parameters(), lr=1)
ddpd.keep(model=model, optimizer=optimizer)
names = ("NODE", "GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "SLURM_PROCID")
about = " ".join(os.environ.get(name, "-") for name in names)
for step in ddpd.resume(itertools.count()):
    assert (model.module.weight == -step).all(), "a step was lost, or applied twice"
    is_done = torch.tensor(float(os.path.exists("done")))
    dist.all_reduce(is_done)
    if is_done:
        break
    model(torch.full((20000,), 6.0 * (rank + 1))).sum().backward()
    torch.testing.assert_close(model.module.weight.grad, torch.full((1, 20000), 3.0 * (ranks + 1)))
    model.module.weight.grad.fill_(1)
    optimizer.step()
    optimizer.zero_grad()
    with open("steps", "a") as file:
        file.write(f"{step} {ranks} {rank} {os.getpid()} {about}\n")
    time.sleep(0.02)
dist.destroy_process_group()
