"""Trains, and from some step on gives the trial's stragglers extra work in one part of each step.

On the CPU the extra work is a share of the thread's own measured time per step. On the simulator
each part takes a set time on the device, with 3% of noise. Rank 0 prints when each step begins.
"""

import collections
import gc
import random
import statistics
import time

import torch
from setup_job import Net, device, is_simulated, join_group, parallelize, rank, trial

WIDTH, BATCH = (8, 8) if is_simulated else (192, 3072)
ON_DEVICE = {"forward": 0.018, "backward": 0.03, "data": 0.003, "optimizer": 0.006, "other": 0.003}

join_group()
noise = random.Random(trial["seed"] * 100 + rank)
square = torch.randn(64, 64)
busy_times = []


def extra_seconds(part):
    for slow in trial["slow"]:
        if (slow["rank"], slow["cause"]) == (rank, part) and slow["from"] <= step < slow["until"]:
            usual = sum(ON_DEVICE.values()) if is_simulated else statistics.median(busy_times)
            return trial["by"] * usual
    return 0


def spend(part):
    if is_simulated:
        torch.sim.compute((ON_DEVICE.get(part, 0) + extra_seconds(part)) * noise.gauss(1, 0.03))
        return
    end = time.thread_time() + extra_seconds(part)
    while time.thread_time() < end:
        torch.mm(square, square)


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
enqueued = collections.deque()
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
    if is_simulated:  # the host stays a few steps ahead of its device
        enqueued.append(torch.accelerator.current_stream().record_event())
        if len(enqueued) > 3:
            enqueued.popleft().synchronize()
