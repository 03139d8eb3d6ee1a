"""`kept_steps.py WORKLOAD MODE`: trains with AdamW, and logs the end of each step.

`keep` uses ddpd.keep(). `checkpoint` saves and loads a checkpoint of its own, as a script under
torchrun would. `cost` is as `keep`, but times ddpd's part of each step, and then ends.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from models import WORKLOADS
from torch.nn.parallel import DistributedDataParallel

STEPS_PER_CHECKPOINT = 10
TIMED_STEPS = 100

workload, mode = WORKLOADS[sys.argv[1]], sys.argv[2]
dist.init_process_group("gloo")
model = DistributedDataParallel(workload.model())
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
kept: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule}
spent = 0.0


def time_ddpds_part() -> None:
    """Whole steps vary by far more than this costs, so it is timed where it happens."""
    from ddpd._keep import session, updates
    from ddpd._patching import wrap

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any) -> Any:
            global spent
            began = time.perf_counter()
            result = method(*args)
            spent += time.perf_counter() - began
            return result

        return wrapper

    for name in ("on_boundary", "on_fetched", "_note_before_backward"):
        wrap(session.Session, name, timed)
    for name in ("skips", "update_begins", "update_ends"):
        wrap(updates.UpdateWatch, name, timed)


def steps() -> Iterable[int]:
    if mode != "checkpoint":
        import ddpd

        ddpd.keep(**kept)
        return ddpd.resume(itertools.count())
    if os.path.exists("checkpoint"):
        for name, state in torch.load("checkpoint").items():
            kept[name].load_state_dict(state)
    return itertools.count(schedule.last_epoch)


if mode == "cost":
    time_ddpds_part()
ends = []
for step in steps():
    optimizer.zero_grad()
    model(torch.randn(workload.batch)).square().mean().backward()
    optimizer.step()
    schedule.step()
    ends.append((time.perf_counter(), spent))
    if mode != "cost":
        os.write(1, f"stepped {time.monotonic_ns()} {os.getpid()} {step}\n".encode())
    elif step == TIMED_STEPS:
        break
    if mode == "checkpoint" and dist.get_rank() == 0 and (step + 1) % STEPS_PER_CHECKPOINT == 0:
        torch.save({name: one.state_dict() for name, one in kept.items()}, "draft")
        os.replace("draft", "checkpoint")

if dist.get_rank() == 0:
    parts = [(b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(ends[5:])]
    size = 3 * sum(parameter.nbytes for parameter in model.parameters())
    print("result", json.dumps({"bytes": size, "steps": parts}))
dist.destroy_process_group()
