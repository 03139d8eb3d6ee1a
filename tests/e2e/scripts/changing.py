"""Trains until it is stopped. Its argument says which steps take longer.

- midway: rank 1's optimizer, from step 60 until the file `heal` exists
- all_faults: the same from step 0, and rank 1 has a NaN in step 2
- uneven: random ones on each rank, for 600 steps
- all_hang: step 5 on all ranks, for ever
"""

import itertools
import math
import os
import random
import sys
import time

import torch
import torch.distributed as dist
from common import named, step
from torch import nn

dist.init_process_group("gloo")
how, rank = sys.argv[1], dist.get_rank()
lengths = random.Random(rank)


class Optimizer(torch.optim.SGD):
    def step(self):
        super().step()
        first_slow = {"midway": 60, "all_faults": 0}.get(how, math.inf)
        if rank == 1 and number >= first_slow and not os.path.exists("heal"):
            print("slow in", number)
            time.sleep(0.15)


def read_from_dead_server():
    print("hangs")
    time.sleep(600)


model = nn.parallel.DistributedDataParallel(named("Net", nn.Linear(4, 4)))
optimizer = Optimizer(model.parameters(), lr=0)
for number in range(600) if how == "uneven" else itertools.count():
    if how == "all_hang" and number == 5:
        read_from_dead_server()
    time.sleep(lengths.choice([0.002, 0.02]) if how == "uneven" else 0.03)
    if (how, rank, number) == ("all_faults", 1, 2):
        model.module[0].weight.register_hook(lambda gradient: gradient * torch.nan)
    step(model, number)
    optimizer.step()
