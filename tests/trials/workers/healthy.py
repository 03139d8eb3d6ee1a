"""A job with no fault, but with all that could look like one."""

import collections
import random

import torch
import torch.distributed as dist
from setup_job import Net, device, is_simulated, join_group, parallelize, rank, trial

WIDTH, BATCH = (8, 8) if is_simulated else (192, 3072)

join_group()
sizes = random.Random(trial["seed"] * 100 + rank)
module = Net(WIDTH, has_buffers=trial["parallel"] == "ddp" and not is_simulated)
model = parallelize(module)
optimizer = torch.optim.AdamW(model.parameters(), fused=trial["fused"] or None)
# The scale starts too high and grows back often, so there are overflows throughout.
scaler = torch.amp.GradScaler("cpu", 2.0**124, growth_interval=8, enabled=trial["scaler"])
data = torch.randn(2 * BATCH, WIDTH).to(device)
enqueued = collections.deque()
overflows = 0


def compute(share):
    if is_simulated:
        torch.sim.compute(0.04 * share)


for step in range(1, trial["steps"] + 1):
    share = sizes.uniform(1 - trial["unevenness"], 1 + trial["unevenness"])
    output = model(data[: max(2, int(BATCH * share))])
    compute(share)
    scaler.scale(1000 * (output - 1).square().mean()).backward()
    scale = scaler.get_scale()
    scaler.step(optimizer)
    scaler.update()
    overflows += scaler.get_scale() < scale
    optimizer.zero_grad()

    if rank == 0 and step % trial["checkpoint_every"] == 0:
        torch.save([torch.zeros(1 << 22)], "checkpoint.pt")
    if step % trial["evaluate_every"] == 0:
        if rank == 0 or trial["parallel"] == "fsdp":
            with torch.no_grad():
                for _ in range(6):
                    module(data)
                    compute(0.5)
        if trial["barrier"] and not is_simulated:
            dist.barrier()
    if is_simulated:
        enqueued.append(torch.accelerator.current_stream().record_event())
        if len(enqueued) > 3:
            enqueued.popleft().synchronize()

assert overflows > 2 or not trial["scaler"]
if is_simulated:
    torch.sim.synchronize()
dist.destroy_process_group()
