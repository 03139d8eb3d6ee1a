"""Gradients are averaged under torch.compile's Python reducer, which has no buckets."""

import torch
import torch.distributed as dist
from common import assert_same_on_all_ranks, step
from torch import nn

torch._dynamo.config.optimize_ddp = "python_reducer"
dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
step(model)
assert_same_on_all_ranks(model.module.weight.grad)
dist.destroy_process_group()
