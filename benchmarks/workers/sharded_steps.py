"""`sharded_steps.py SOCKET`: runs an FSDP2 step for each byte, and replies with its time."""

from __future__ import annotations

import socket
import sys
import time

import torch
import torch.distributed as dist
from contest import keep_freed_memory
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, TensorDataset

keep_freed_memory()
dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
layers = [nn.TransformerEncoderLayer(192, 6, 768, batch_first=True) for _ in range(6)]
model = nn.Sequential(*layers)
for module in (*layers, model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters())
batches = iter(DataLoader(TensorDataset(torch.randn(1, 64, 192).expand(10**5, -1, -1)), 2))

with socket.socket(socket.AF_UNIX) as driver:
    driver.connect(sys.argv[1])
    while driver.recv(1):
        began = time.perf_counter()
        model(*next(batches)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        driver.send(str(time.perf_counter() - began).encode())
dist.destroy_process_group()
