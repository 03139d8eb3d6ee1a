"""Loses no step when a rank fails or the job is stopped, and has no checkpoint code of its own."""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import ddpd

dist.init_process_group("gloo")
points = torch.randn(4096, 16, generator=torch.Generator().manual_seed(0))
dataset = TensorDataset(points, points.sum(1, keepdim=True))
sampler = DistributedSampler(dataset)
loader = DataLoader(dataset, batch_size=32, sampler=sampler)
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

ddpd.keep(model=model, optimizer=optimizer, schedule=schedule)
for epoch in ddpd.resume(range(10)):
    sampler.set_epoch(epoch)
    for inputs, targets in ddpd.resume(loader):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
    schedule.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.destroy_process_group()
