"""step_parts.py ddp|fsdp|zero|closure|no_optimizer SECONDS: trains with delays in known places.

SECONDS is JSON, with a delay for any of the places. It saves how long the delays really took.
"""

import collections
import gc
import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from common import named
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

kind, delays = sys.argv[1], json.loads(sys.argv[2])
STEPS, BATCH = 12, 8
spent = collections.Counter()


def delay(place):
    began = time.monotonic()
    time.sleep(delays.get(place, 0))
    spent[place] += time.monotonic() - began


class Garbage:
    def __init__(self):
        self.itself = self

    def __del__(self):
        delay("gc")


class Litters(nn.Module):
    def forward(self, x):
        Garbage()
        gc.collect(1)  # in forward, whose time must leave it out
        delay("forward")
        return x


class Optimizer(torch.optim.SGD):
    def step(self, closure=None):
        delay("optimizer")
        return super().step(closure)


class SlowToSave:
    def __reduce__(self):
        delay("checkpoint")
        return int, ()


def collate(rows):
    delay("data")
    return {"inputs": torch.stack([row for (row,) in rows])}


gc.disable()  # so that the only collections are those with a known delay
gc.freeze()
dist.init_process_group("gloo")
torch.manual_seed(0)
model = named("Net", nn.Linear(16, 1024), Litters(), nn.Linear(1024, 1024), nn.Linear(1024, 1))
if kind == "fsdp":
    from torch.distributed.fsdp import fully_shard

    fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
elif kind in ("ddp", "zero"):
    model(torch.ones(1, 16))  # as a script that counts its operations does
    model = nn.parallel.DistributedDataParallel(model)
if kind == "zero":
    from torch.distributed.optim import ZeroRedundancyOptimizer

    optimizer = ZeroRedundancyOptimizer(model.parameters(), Optimizer, lr=0.001)
elif kind != "no_optimizer":
    optimizer = Optimizer(model.parameters(), lr=0.001)


def run_passes():
    model.zero_grad()
    model(batch["inputs"]).square().mean().backward()
    for parameter in model.parameters() if kind in ("closure", "no_optimizer") else ():
        dist.all_reduce(parameter.grad)


rows = TensorDataset(torch.randn(STEPS * BATCH - 3, 16))  # the last batch is short
for step, batch in enumerate(DataLoader(rows, BATCH, collate_fn=collate)):  # noqa: B007
    if kind == "closure":
        optimizer.step(run_passes)
    else:
        run_passes()
    if kind not in ("closure", "no_optimizer"):
        optimizer.step()
    if "checkpoint" in delays and step in (3, 7):
        torch.save(SlowToSave(), f"checkpoint-{dist.get_rank()}.pt")
    if "checkpoint" in delays and step == 5:
        began, before = time.monotonic(), spent["checkpoint"]
        dcp.save({"slow": SlowToSave()}, checkpoint_id=f"sharded-{dist.get_rank()}", no_dist=True)
        spent["checkpoint"] = before + time.monotonic() - began

for _ in DataLoader(rows, BATCH):  # an evaluation's samples do not count
    pass
Path(f"spent-{dist.get_rank()}.json").write_text(json.dumps(spent))
dist.destroy_process_group()
