"""What the workers share, on a GPU or the simulator. Importing it joins the process group."""

import contextlib
import json
import os
import statistics
import time
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

OPTIONS = {
    "rpc": {"servers": "1"},
    "sparse_rpc": {"servers": "1"},
    "powersgd": {"start_step": "0"},
    "python": {
        "function": "torch.distributed.algorithms.ddp_comm_hooks.default_hooks:allreduce_hook"
    },
}

DDPS_TIMED_STEPS = 11  # in which DDP waits for a GPU, to read its own timer

is_simulated = hasattr(torch, "sim")
accelerator = torch.sim if is_simulated else torch.cuda
backend = os.environ["CHECK_BACKEND"]
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = torch.device("sim" if is_simulated else "cuda", rank % accelerator.device_count())
accelerator.set_device(device)
if ranks > accelerator.device_count():
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    os.environ["NCCL_HOSTID"] = f"host-{rank}"
if is_simulated:
    torch.sim.configure(one_hardware_queue=os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == "1")
dist.init_process_group(backend)
dist.all_reduce(torch.ones(1, device=device))


def named(name, base):
    """Returns a subclass, since ddpd labels a model's metrics with the name of its class."""
    return type(name, (base,), {})


def wrapped(module, hook=None, **options):
    """Wraps a module in DDP under `hook`, or else in plain DDP, which ddpd does not see."""
    variables = {f"DDPD_HOOK_OPTION_{name}": value for name, value in OPTIONS.get(hook, {}).items()}
    aside = (
        contextlib.nullcontext() if hook else mock.patch("ddpd._hooks.attach", return_value=None)
    )
    with aside, mock.patch.dict(os.environ, variables | {"DDPD_HOOK": hook or "allreduce"}):
        return nn.parallel.DistributedDataParallel(module.to(device), **options)


@contextlib.contextmanager
def host_waits_forbidden(applies):
    """Over NCCL, makes torch raise at any operation that waits for the device."""
    if not applies or backend != "nccl":
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    yield
    torch.cuda.set_sync_debug_mode("default")


def gradients_of(model):
    return torch.cat([p.grad.to_dense().flatten() for p in model.parameters()])


def delay(milliseconds):
    """Keeps the current stream busy for about that long, and returns at once."""
    if is_simulated:
        torch.sim.compute(milliseconds / 1e3)
    else:
        torch.cuda._sleep(milliseconds * 1_500_000)


def seconds_of(work, repeats):
    """Returns the mean time of `work` on the device, whose stream is first kept busy."""
    began, ended = (accelerator.Event(enable_timing=True) for _ in range(2))
    delay(300)
    began.record()
    for _ in range(repeats):
        work()
    ended.record()
    ended.synchronize()
    return began.elapsed_time(ended) / 1e3 / repeats


def medians_by_turns(works, rounds, repeats):
    """Returns the median wall time of each of `works`, which take turns after a warm-up round."""
    times = [[] for _ in works]
    for _ in range(1 + rounds):
        for work, taken in zip(works, times, strict=True):
            accelerator.synchronize()
            started = time.perf_counter()
            for _ in range(repeats):
                work()
            accelerator.synchronize()
            taken.append((time.perf_counter() - started) / repeats)
    return [statistics.median(taken[1:]) for taken in times]


def finish(result):
    accelerator.synchronize()
    print("result", json.dumps(result))
    dist.destroy_process_group()
