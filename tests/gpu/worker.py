"""One rank of checks.py. Its arguments are the backend and the device; it prints what it finds."""

import contextlib
import json
import os
import statistics
import sys
import time
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

import ddpd

STOCK = "torch.distributed.algorithms.ddp_comm_hooks.default_hooks:allreduce_hook"
# Each with its options, and its greatest error in a step.
HOOKS = {
    "allreduce": ({}, 1e-5),
    "hybrid": ({}, 1e-5),
    "rpc": ({"servers": 1}, 1e-5),
    "sparse_rpc": ({"servers": 1}, 1e-5),
    "fp16": ({}, 2e-3),
    "bf16": ({}, 2e-2),
    "int8": ({}, 4e-2),
    "powersgd": ({"start_step": 0}, 2e-2),
    "python": ({"function": STOCK}, 1e-5),
}

backend, device = sys.argv[1], torch.device(sys.argv[2])
on_gpu = device.type == "cuda"
if on_gpu:
    torch.cuda.set_device(device)
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    os.environ["NCCL_HOSTID"] = "host-" + os.environ["RANK"]
dist.init_process_group(backend)
rank = dist.get_rank()
dist.all_reduce(torch.ones(1, device=device))
print("connected")


def wrapped(module, hook=None, **options):
    """Plain DDP if there is no hook. A model takes its plan from the variables of that moment."""
    plan = {
        f"DDPD_HOOK_OPTION_{name}": str(value) for name, value in HOOKS.get(hook, [{}])[0].items()
    }
    aside = (
        contextlib.nullcontext() if hook else mock.patch("ddpd._hooks.attach", return_value=None)
    )
    with aside, mock.patch.dict(os.environ, plan | {"DDPD_HOOK": hook or "allreduce"}):
        return nn.parallel.DistributedDataParallel(module.to(device), **options)


def wait_for_device():
    if on_gpu:
        torch.cuda.synchronize()


def delay(milliseconds):
    """Keeps the device busy, and on a GPU returns at once. Its real length is measured apart."""
    torch.cuda._sleep(milliseconds * 1_500_000) if on_gpu else time.sleep(milliseconds / 1e3)


class Probe(nn.Module):
    """Each rank's gradients have rank 1, which PowerSGD can hold."""

    def __init__(self, table):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(50, 256, sparse=table == "sparse")
        self.layers = nn.Sequential(*(nn.Linear(256, 256) for _ in range(4)))
        # A hook that forgets to wait for backward's stream then reads too early.
        self.layers[2].register_full_backward_hook(lambda *_: delay(5))

    def forward(self, row):
        return self.layers(self.table(row)).square().sum()


def gradients_of(model, forbids_waiting=False):
    rows = [torch.tensor([(7 * step + rank) % 50], device=device) for step in range(5)]
    found = []
    for step, row in enumerate(rows):
        model.zero_grad()
        loss = model(row)
        if forbids_waiting and step > 1:
            torch.cuda.set_sync_debug_mode("error")
        loss.backward()
        if forbids_waiting:
            torch.cuda.set_sync_debug_mode("default")
        found.append(torch.cat([p.grad.to_dense().flatten() for p in model.parameters()]))
    return torch.stack(found)


def check_hooks():
    expected = gradients_of(wrapped(Probe("dense"), bucket_cap_mb=0.25))
    for hook, (_, allowed) in HOOKS.items():
        table = "sparse" if hook in ("hybrid", "rpc", "sparse_rpc") else "dense"
        model = wrapped(type(hook, (Probe,), {})(table), hook, bucket_cap_mb=0.25)
        found = gradients_of(model, backend == "nccl" and table == "dense")
        first = found.clone()
        dist.broadcast(first, 0)
        error = ((found - expected).norm(dim=1) / expected.norm(dim=1)).max().item()
        yield hook, error <= allowed and torch.equal(first, found), f"error {error:.1e}"


def check_collectives():
    size = dist.get_world_size()
    x = torch.ones(rank + 1, device=device, requires_grad=True)
    (total := ddpd.all_reduce_mean(ddpd.all_gather(x).sum())).backward()
    return total.item() == size * (size + 1) / 2 and bool((x.grad == size).all())


def run_known_kernel():
    """Returns its length in seconds."""

    class Known(nn.Linear):
        def forward(self, x):
            ddpd.record_start("known", 0, "kernel", device=True)
            delay(50)
            ddpd.record_end("known", 0)
            return super().forward(x)

    model = wrapped(Known(8, 8), "allreduce")
    for _ in range(20):
        model(torch.ones(8, device=device)).sum().backward()
    wait_for_device()
    started = time.perf_counter()
    for _ in range(10):
        delay(50)
    wait_for_device()
    return (time.perf_counter() - started) / 10


def measure_overhead():
    width, batch = (4096, 2048) if on_gpu else (128, 16)
    inputs = torch.randn(batch, width, device=device)
    times = {}
    for hook in (None, "allreduce"):
        times[wrapped(nn.Sequential(*(nn.Linear(width, width) for _ in range(6))), hook)] = []
    for _ in range(15):
        for model, taken in times.items():
            wait_for_device()
            started = time.perf_counter()
            for _ in range(10):
                model.zero_grad()
                model(inputs).square().mean().backward()
            wait_for_device()
            taken.append(time.perf_counter() - started)
    plain, ours = (statistics.median(taken[2:]) for taken in times.values())
    return ours / plain - 1


result = {"hooks": list(check_hooks()), "kernel": run_known_kernel()}
result["collectives"] = check_collectives()
if dist.get_world_size() == 1:
    result["overhead"] = measure_overhead()
print("result", json.dumps(result))
dist.destroy_process_group()
