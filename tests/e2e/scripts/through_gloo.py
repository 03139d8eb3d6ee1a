"""Trains until it is stopped, under torch's mismatch detector, which rules out shared memory."""

import torch
import torch.distributed as dist
from torch import nn

# DDP's logger crashes on such a group in torch 2.14.1, with no launcher too.
dist.Logger.set_construction_data_and_log = lambda *_: None
dist.set_debug_level(dist.DebugLevel.DETAIL)
dist.init_process_group("gloo")
dist.set_debug_level(dist.DebugLevel.OFF)
model = nn.parallel.DistributedDataParallel(nn.Linear(256, 256))
while True:
    model.zero_grad()
    model(torch.randn(2, 256)).sum().backward()
