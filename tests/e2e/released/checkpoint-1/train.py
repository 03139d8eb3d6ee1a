"""With an argument, it asks for a checkpoint in its second epoch, and stops there."""

import signal
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

import ddpd

dist.init_process_group("gloo")
torch.manual_seed(0)
data = torch.randn(40, 4)
layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.2))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)
sampler = torch.utils.data.DistributedSampler(data)
loader = torch.utils.data.DataLoader(data, 4, sampler=sampler)
torch.manual_seed(dist.get_rank())

ddpd.keep(model=model, optimizer=optimizer, schedule=schedule)
for epoch in ddpd.resume(range(4)):
    sampler.set_epoch(epoch)
    for index, rows in ddpd.resume(enumerate(loader)):
        optimizer.zero_grad()
        (model(rows) - rows).square().mean().backward()
        optimizer.step()
        schedule.step()
        if sys.argv[1:] and (epoch, index) == (1, 1):
            signal.raise_signal(signal.SIGTERM)
        time.sleep(0.5 if sys.argv[1:] else 0)
torch.save(model.state_dict(), f"result-{dist.get_rank()}.pt")
dist.destroy_process_group()
