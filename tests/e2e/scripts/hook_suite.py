"""Feeds chosen gradients to each hook of a JSON map {label: hook}, and saves what comes out."""

import json
import os
import random
import sys
import time

import psutil
import torch
import torch.distributed as dist
from common import choose_hook, generator, move_to_own_host
from torch import nn
from torch.nn.parallel import DistributedDataParallel

DTYPES = [torch.float32, torch.float64, torch.half, torch.bfloat16]
SHAPES = [(1,), (0, 3), (7,), (1001,), (33, 65), (16, 3, 3, 5), (129, 257)]
STEPS = ["first", "rebuilt", "zeros", "empty_on_one", "empty_on_all", "overflow", "recovered"]
LARGE = (700, 801)  # several chunks of shared memory, and several pieces for a server


def is_stock():
    """Whether torch itself reduces the next model: with no hook, or with its own."""
    return os.environ.get("DDPD_HOOK", "python") == "python"


def gloo_with_one_thread(store, rank, size, timeout):
    """With two threads, Gloo's sparse allreduce can corrupt the heap: see docs/hooks.md."""
    options = dist.ProcessGroupGloo._Options()
    options._devices = dist.group.WORLD._get_backend(torch.device("cpu")).options._devices
    options._threads, options._timeout = 1, timeout
    return dist.ProcessGroupGloo(store, rank, size, options)


def wrap(module, **options):
    group = one_thread if is_stock() else None
    return DistributedDataParallel(module, process_group=group, bucket_cap_mb=0.002, **options)


class Probe(nn.Module):
    """A model with a linear loss, so that its gradients are the values that forward() draws."""

    def __init__(self, dtypes, shapes):
        super().__init__()
        self.dense = nn.ParameterList(torch.zeros(s, dtype=t) for t in dtypes for s in shapes)
        # Gloo cannot add sparse float16, so plain DDP and the stock hook get that table dense.
        native = not is_stock() and "THIN" not in os.environ
        self.sparse = nn.ModuleList(
            nn.Embedding(50, 5, sparse=native or t != torch.half, dtype=t) for t in dtypes
        )

    def forward(self, step, number):
        draw = generator(number)
        last = dist.get_rank() == dist.get_world_size() - 1
        factor = 0 if step == "zeros" else torch.inf if step == "overflow" and last else 1
        loss = 0
        for index, parameter in enumerate(self.dense):
            if step == "unused" and (index == 3 or (index == 4 and dist.get_rank() == 1)):
                continue
            rows = torch.randn(len(parameter), 1, generator=draw)
            gradient = rows * torch.randn(parameter.shape[1:].numel(), generator=draw)
            gradient.view(-1)[: None if factor == 0 else 1] *= factor
            loss = loss + (parameter * gradient.view(parameter.shape).to(parameter.dtype)).sum()
        for table in self.sparse:
            empty = step == "empty_on_all" or (step == "empty_on_one" and last)
            rows = torch.randint(20, (0 if empty else 15 + dist.get_rank(),), generator=draw)
            # Small whole numbers, so that duplicate rows add up exactly in every type.
            values = torch.randint(-3, 4, (len(rows), 5), generator=draw) * factor
            loss = loss + (table(rows) * values.to(table.weight.dtype)).sum()
        return loss


def gradients_after(model, step, number):
    model.zero_grad()
    model(step, number).backward()
    found = {
        name: p.grad.clone() for name, p in model.module.named_parameters() if p.grad is not None
    }
    return {name: g.coalesce() if g.is_sparse else g for name, g in found.items()}


def bytes_sent():
    """Returns the bytes that this host has sent to other hosts."""
    return sum(c.bytes_sent for name, c in psutil.net_io_counters(True).items() if name == "wire")


def every_kind_of_step(label):
    module = type(label, (Probe,), {})(DTYPES, SHAPES)
    module.dense.append(torch.zeros(LARGE))
    delays = random.Random(dist.get_rank())
    for parameter in module.dense[::4]:
        parameter.register_hook(lambda _: time.sleep(delays.random() * 0.002))
    model = wrap(module)
    dist.barrier()
    before = bytes_sent()
    found = {step: gradients_after(model, step, number) for number, step in enumerate(STEPS)}
    dist.barrier()
    on_the_wire[label] = bytes_sent() - before
    return found


def uneven_steps(by_initial_size):
    model = wrap(Probe(DTYPES[:1], SHAPES))
    with model.join(divide_by_initial_world_size=by_initial_size):
        return {n: gradients_after(model, "first", n) for n in range(4 - dist.get_rank())}


def unused_parameters():
    module = Probe(DTYPES[:1], SHAPES)
    model = wrap(module, find_unused_parameters=True)
    steps = ["first", "unused", "recovered"]
    return {step: gradients_after(model, step, number) for number, step in enumerate(steps)}


move_to_own_host()
dist.init_process_group("gloo")
dist.Backend.register_backend("one_thread", gloo_with_one_thread, devices=["cpu"])
one_thread = dist.new_group(backend="one_thread")
results = {}
on_the_wire = {}
for label, hook in json.loads(sys.argv[1]).items():
    print(label)
    choose_hook(hook)
    results[label] = {
        "steps": every_kind_of_step(label),
        "unused": unused_parameters(),
        "join_initial": uneven_steps(True),
        "join_active": uneven_steps(False),
    }
torch.save(results, f"gradients-{dist.get_rank()}.pt")
torch.save(on_the_wire, f"wire-{dist.get_rank()}.pt")
dist.barrier()
dist.destroy_process_group()
