"""Loops of other shapes than kept.py's. With a second argument, a rank dies in four attempts."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

import ddpd

shape, fails = sys.argv[1:]
dist.init_process_group("gloo")
rank, attempt = dist.get_rank(), int(os.environ["DDPD_KEEP_ATTEMPT"])
torch.manual_seed(rank)
first, second = (nn.parallel.DistributedDataParallel(nn.Linear(8, 8)) for _ in range(2))
data = torch.randn(20, 8)
passes = 0


def backward(model, values):
    global passes
    passes += 1
    if fails and attempt < 4 and rank == attempt % 2 and passes == 4 + attempt:
        os.kill(os.getpid(), signal.SIGKILL)
    model.zero_grad()
    model(values + torch.rand(())).square().mean().backward()


class Average:
    values = torch.zeros(20000)

    def state_dict(self):
        return {"values": self.values}

    def load_state_dict(self, state):
        self.values = state["values"]


class Counter:
    epoch = 0

    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state):
        self.epoch = state["epoch"]


def train(model, optimizer, values):
    backward(model, values)
    optimizer.step()
    if fails and attempt == 3 and shape == "break" and rank == 1 and passes == 5:
        os.kill(os.getpid(), signal.SIGKILL)


if shape == "manual":
    ddpd.keep(first=first)
    for index in ddpd.resume(range(30)):
        backward(first, data[index % 20])
        for parameter in first.parameters():
            parameter.data -= 0.1 * parameter.grad
else:
    one, two = (torch.optim.SGD(x.parameters(), 0.1, momentum=0.9) for x in (first, second))
    if shape == "no optimizer":
        ddpd.keep(first=first)
    elif shape != "no keep":
        ddpd.keep(first=first, one=one)

if shape == "phases":
    for row in ddpd.resume(data[:9]):
        train(first, one, row)
    ddpd.keep(second=second, two=two)
    for row in ddpd.resume(data):
        train(second, two, row)
elif shape == "own shuffle":
    for _ in ddpd.resume(range(6)):
        order = torch.randperm(20)
        for part in ddpd.resume(order.split(4)):
            train(first, one, data[part])
        for row in ddpd.resume(data[:2]):
            with torch.no_grad():
                first.module(row)
elif shape == "break":
    for _ in ddpd.resume(range(10)):
        for index, row in ddpd.resume(enumerate(data)):
            train(first, one, row)
            if index == 2:
                break
elif shape == "evaluates within":
    for row in ddpd.resume(data):
        train(first, one, row)
        for other in ddpd.resume(data[:2]):
            with torch.no_grad():
                first.module(other)
elif shape == "replaces its average":
    average = Average()
    ddpd.keep(average=average)
    for row in ddpd.resume(data):
        train(first, one, row)
        average.values = 0.9 * average.values + first.module.bias[0].detach()
        backward(second, row)
    second.module.bias.data += average.values[0]
elif shape == "stops after an epoch":
    sampler = torch.utils.data.DistributedSampler(data)
    loader = torch.utils.data.DataLoader(data, 2, sampler=sampler, drop_last=True)
    for _ in ddpd.resume(range(3)):
        for rows in ddpd.resume(loader):
            train(first, one, rows)
            if len(loader) == 5 and passes == 5:
                signal.raise_signal(signal.SIGTERM)
            time.sleep({4: 0.2, 5: 2}.get(passes, 0))  # for the ranks to agree on this step
elif shape == "own checkpoint":
    saved = torch.load("own.pt") if os.path.exists("own.pt") else {"epoch": 0}
    if "one" in saved:
        one.load_state_dict(saved["one"])
    for epoch in ddpd.resume(range(saved["epoch"], 10)):
        for row in ddpd.resume(data[epoch : epoch + 3]):
            train(first, one, row)
        if rank == 0:
            torch.save({"epoch": epoch + 1, "one": one.state_dict()}, "draft.pt")
            os.replace("draft.pt", "own.pt")
        dist.barrier()
elif shape in ("kept epoch", "kept epoch, own order"):
    counter = Counter()
    ddpd.keep(counter=counter)
    sampler = torch.utils.data.DistributedSampler(data)
    loader = torch.utils.data.DataLoader(data, 4, sampler=sampler)
    while counter.epoch < 10:
        sampler.set_epoch(counter.epoch)
        for rows in ddpd.resume(loader if shape == "kept epoch" else data[:3]):
            train(first, one, rows)
        counter.epoch += 1
elif shape == "shorter list":
    for row in ddpd.resume(list(data[attempt:])):
        train(first, one, row)
elif shape == "fewer epochs":
    for _ in ddpd.resume(range(1 if attempt else 5)):
        for row in ddpd.resume(data[:2]):
            train(first, one, row)
elif shape == "two optimizers":
    ddpd.keep(second=second, two=two)
    for row in ddpd.resume(data):
        train(first, one, row)
        train(second, two, first.module(row).detach())
elif shape == "interleaved":
    rows = iter(ddpd.resume(data))
    for _ in ddpd.resume(range(5)):
        train(first, one, next(rows))
elif shape != "manual":
    for row in ddpd.resume(data):
        train(first, one, row)
torch.save({"first": first.state_dict(), "second": second.state_dict()}, f"result-{rank}.pt")
dist.destroy_process_group()
