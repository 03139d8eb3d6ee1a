"""spawns.py spawn|fork|launched [STUCK_STEP]: starts 3 ranks itself, unless a launcher has.

Rank 2 is slow, and rank 1 hangs at STUCK_STEP.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from common import named, step
from torch import nn


def train(rank, init_method, stuck_step):
    dist.init_process_group("gloo", init_method, rank=rank, world_size=3)
    model = nn.parallel.DistributedDataParallel(named("Net", nn.Linear(4, 4)))
    for number in range(20):
        time.sleep(0.1 if rank == 2 else 0)
        time.sleep(240 if (rank, number) == (1, stuck_step) else 0)
        step(model, number)
    dist.destroy_process_group()


if __name__ == "__main__":
    method, stuck_step = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None
    torch.set_num_threads(1)
    if method == "launched":
        train(int(os.environ["RANK"]), "env://", stuck_step)
    else:
        arguments = (f"file://{os.getcwd()}/store-{os.getpid()}", stuck_step)
        torch.multiprocessing.start_processes(train, arguments, 3, start_method=method)
