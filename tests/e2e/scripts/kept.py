"""An ordinary training script, whose only code for restarts is ddpd.keep() and ddpd.resume().

Its argument has options, as JSON. It trains for as many epochs as the file `epochs` says, or for
ever. Each rank logs its passes to `passes-N`, and saves its final state as `result-N.pt`.
"""

import contextlib
import itertools
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

import ddpd

BATCHES = 6  # in an epoch
options = json.loads(sys.argv[1])
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
attempt = int(os.environ.get("DDPD_KEEP_ATTEMPT", "0"))
device = torch.device("cpu")
if hasattr(torch, "sim"):
    device = torch.device("sim", rank + 1)
    torch.sim.set_device(device)
    torch.sim.configure(hangs_without_peer=1, launch_queue_depth=1024)
dist.init_process_group("simccl" if device.type == "sim" else "gloo")


def log(name, *words):
    with open(f"{name}-{rank}", "a") as file:
        print(attempt, *words, file=file)


def reach(place, number):
    """Dies here if the option `die` says so: [rank or "all", place, pass, how]."""
    for victim, at, when, how in options.get("die", [])[attempt : attempt + 1]:
        if victim in (rank, "all") and (at, when) == (place, number):
            if how == "raise":
                raise ValueError("a planted failure")
            os.kill(os.getpid(), getattr(signal, how))


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return options.get("samples", BATCHES * 4 * ranks)

    def __getitem__(self, index):
        if options.get("logs_samples"):
            log("samples", index)
        values = torch.randn(16, generator=torch.Generator().manual_seed(index))
        if not options.get("workers"):
            values += 0.01 * (random.random() + np.random.rand() + torch.rand(()))
        return values, index % 3


class Tally:
    """A class of the script's own."""

    def __init__(self):
        self.passes = 0

    def state_dict(self):
        if options.get("fails_to_note") == rank and self.passes == 1:
            raise OSError("a planted failure")
        return {"passes": self.passes}

    def load_state_dict(self, state):
        self.passes = state["passes"]


class Dying(torch.optim.AdamW):
    """Can fail when it has updated only its first group."""

    def step(self):
        groups = self.param_groups
        for group in groups:
            self.param_groups = [group]
            super().step()
            self.param_groups = groups
            reach("optimizer", tally.passes)


torch.manual_seed(0)
width = options.get("width", 300)
net = nn.Sequential(
    *(nn.Linear(16, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)),
    *(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 3)),
).to(device)
for seed in (torch.manual_seed, random.seed, np.random.seed):
    seed(rank + 1)
if options.get("fsdp"):
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(net)
else:
    model = nn.parallel.DistributedDataParallel(net, bucket_cap_mb=0.1)
parameters = list(model.parameters())
if options.get("zero"):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    optimizer = ZeroRedundancyOptimizer(parameters, torch.optim.AdamW, lr=0.01)
else:
    groups = [{"params": parameters[:2]}, {"params": parameters[2:]}]
    optimizer = (Dying if "die" in options else torch.optim.AdamW)(groups, lr=0.01)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
decay = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.99)  # once in an epoch
is_scaled = not options.get("fsdp") and not options.get("unscaled")
# It grows so fast that it overflows every few steps.
scaler = torch.amp.GradScaler(device.type, 2.0**120, 16.0, 1 / 16, 3, enabled=is_scaled)
tally = Tally()
kept = {"model": model, "optimizer": optimizer, "schedule": schedule, "decay": decay}
kept |= {"scaler": scaler, "tally": tally}
if options.get("average"):
    average = kept["average"] = torch.optim.swa_utils.AveragedModel(nn.Linear(width, width))

sampler = None if options.get("own_order") else DistributedSampler(Samples())
loader = DataLoader(
    Samples(),
    4,
    shuffle=sampler is None,
    sampler=sampler,
    num_workers=options.get("workers", 0),
    persistent_workers=options.get("persistent", False),
    generator=torch.Generator().manual_seed(rank) if options.get("generator") else None,
)
if options.get("handles_signals"):
    signal.signal(signal.SIGUSR1, lambda *_: log("signals", "USR1"))
accumulation = options.get("accumulation", 1)
ddpd.keep(**kept)

for epoch in ddpd.resume(itertools.count()):
    if Path("epochs").exists() and epoch >= int(Path("epochs").read_text()):
        break
    if sampler:
        sampler.set_epoch(epoch)
    for index, (values, labels) in ddpd.resume(enumerate(loader)):
        reach("forward", tally.passes)
        updates = (index + 1) % accumulation == 0
        with contextlib.nullcontext() if updates else model.no_sync():
            output = model(values.to(device, non_blocking=True))
            loss = nn.functional.cross_entropy(output, labels.to(device, non_blocking=True))
            scaler.scale(loss).backward()
        if updates:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            schedule.step()
        if options.get("average"):
            average.update_parameters(net[4])
        if options.get("poison") == [attempt, tally.passes]:
            parameters[0].data[0] += float(options["by"]) * (rank + 1)
        reach("logging", tally.passes)
        if options.get("averages_loss"):
            dist.all_reduce(loss.detach())
        tally.passes += 1
        log("passes", epoch, index, tally.passes)
        time.sleep(options.get("pause", 0))
    reach("epoch", epoch)
    last_loss = loss.detach()  # only a pass sets it
    decay.step()

state = {name: one.state_dict() for name, one in kept.items() if one is not optimizer}
if options.get("fsdp"):
    state["model"] = {name: one.detach().full_tensor() for name, one in model.named_parameters()}
state["model"] = {name: values.cpu() for name, values in state["model"].items()}
torch.save(state, f"result-{rank}.pt")
dist.destroy_process_group()
