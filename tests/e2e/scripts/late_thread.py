"""For 5 s each of two ranks waits for the other, until a thread of rank 0 does its part."""

import threading

import torch
import torch.distributed as dist
from common import named, step
from torch import nn

dist.init_process_group("gloo")
step(nn.parallel.DistributedDataParallel(named("Net", nn.Linear(4, 4))))
other = dist.new_group()
dist.barrier(other)
if dist.get_rank() == 0:
    threading.Timer(5, dist.all_reduce, (torch.ones(1),), {"group": other}).start()
else:
    dist.all_reduce(torch.ones(1), group=other)
dist.barrier()
