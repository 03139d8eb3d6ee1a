"""What the trials' scripts share: their argument, their device and their model."""

import collections
import datetime
import json
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

trial = json.loads(sys.argv[1])
rank = int(os.environ["RANK"])
is_simulated = trial.get("device") == "sim"
device = torch.device("sim", rank % 3 + 1) if is_simulated else torch.device("cpu")

_square = torch.randn(64, 64)
_enqueued = collections.deque()


def compute(seconds):
    """Computes for a set time, and not a set amount: a shared core's speed drifts by 20%."""
    if is_simulated:
        torch.sim.compute(seconds)
        return
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        torch.mm(_square, _square)


def end_step():
    """Keeps the host a few steps ahead of its device, as a full launch queue would."""
    if is_simulated:
        _enqueued.append(torch.accelerator.current_stream().record_event())
        if len(_enqueued) > 3:
            _enqueued.popleft().synchronize()


def join_group(timeout=600):
    if is_simulated:
        torch.sim.set_device(device)
    backend = "simccl" if is_simulated else "gloo"
    dist.init_process_group(backend, timeout=datetime.timedelta(seconds=timeout))


class Net(nn.Sequential):
    def __init__(self, width, has_buffers=False):
        torch.manual_seed(trial["seed"])
        blocks = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(3)]
        super().__init__(*blocks, *([nn.BatchNorm1d(width)] if has_buffers else []))
        torch.manual_seed(trial["seed"] * 100 + rank)


def parallelize(module):
    module.to(device)
    if trial.get("parallel") != "fsdp":
        return nn.parallel.DistributedDataParallel(module)
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    return fully_shard(module, mesh=init_device_mesh(device.type, (dist.get_world_size(),)))
