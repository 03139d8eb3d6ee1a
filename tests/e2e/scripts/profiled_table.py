"""Averages a sparse gradient once. Prints it, and the Gloo collectives that carried it."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
table = nn.Embedding(4, 1, sparse=True)
model = nn.parallel.DistributedDataParallel(table)
with torch.autograd.profiler.profile() as profile:
    model(torch.tensor([[0], [0, 2, 2, 3]][dist.get_rank()])).sum().backward()
print(table.weight.grad.to_dense().flatten().tolist())
print(*{event.name for event in profile.function_events if event.name.startswith("gloo:")})
dist.barrier()
dist.destroy_process_group()
