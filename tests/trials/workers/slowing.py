"""Trains, and from some step on gives the trial's stragglers extra work in one part of each step.

Each part computes for a set time, with 3% of noise. Rank 0 prints when each step begins.
"""

import gc
import random
import statistics
import time

import torch
from setup_job import (
    Net,
    compute,
    device,
    end_step,
    is_simulated,
    join_group,
    parallelize,
    rank,
    trial,
)

WIDTH, BATCH = 16, 16
SHARES = {"forward": 0.3, "backward": 0.5, "data": 0.05, "optimizer": 0.1, "other": 0.05}

join_group()
noise = random.Random(trial["seed"] * 100 + rank)
busy_times = []  # on the CPU, where the model and torch take time too


def extra_seconds(part):
    for slow in trial["slow"]:
        if (slow["rank"], slow["cause"]) == (rank, part) and slow["from"] <= step < slow["until"]:
            usual = trial["step_seconds"] if is_simulated else statistics.median(busy_times)
            return trial["by"] * usual
    return 0


def spend(part):
    usual = SHARES.get(part, 0) * trial["step_seconds"]
    compute((usual + extra_seconds(part)) * noise.gauss(1, 0.03))


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        batch = torch.randn(BATCH, WIDTH).to(device)
        while True:
            spend("data")
            yield batch


class Optimizer(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        spend("optimizer")
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad, alpha=0.01)


class Spending(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        spend("forward")
        return values.view_as(values)

    @staticmethod
    def backward(_, gradient):
        spend("backward")
        return gradient


def collect_slowly():
    """Stands for a large heap. The callback runs after ddpd's, so within the collection."""
    gc.callbacks.append(lambda phase, _: phase == "start" and spend("gc"))
    gc.collect(1)
    gc.callbacks.pop()


module = Net(WIDTH)
module[1].register_forward_hook(lambda _module, _inputs, output: Spending.apply(output))
model = parallelize(module)
optimizer = Optimizer(model.parameters(), {})
batches = iter(torch.utils.data.DataLoader(Batches(), batch_size=None))
first_slow = min(slow["from"] for slow in trial["slow"])

for step in range(trial["steps"]):
    if rank == 0:
        print("step", step, time.time())
    began = time.thread_time()
    model(next(batches)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    spend("other")
    if extra_seconds("gc"):
        collect_slowly()
    if step < first_slow:
        busy_times.append(time.thread_time() - began)
    end_step()
