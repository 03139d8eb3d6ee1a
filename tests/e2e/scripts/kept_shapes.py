"""Loops of other shapes than kept.py's. With a second argument, a rank dies in four attempts."""

import os
import signal
import sys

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


def train(model, optimizer, values):
    backward(model, values)
    optimizer.step()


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
