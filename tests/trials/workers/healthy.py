"""A job with no fault, but with all that could look like one."""

import random

import torch
import torch.distributed as dist
from setup_job import (
    Net,
    compute,
    device,
    end_step,
    is_simulated,
    join_group,
    parallelize,
    rank,
    trial,
)

WIDTH, BATCH = 16, 16

join_group()
sizes = random.Random(trial["seed"] * 100 + rank)
module = Net(WIDTH, has_buffers=trial["parallel"] == "ddp" and not is_simulated)
model = parallelize(module)
optimizer = torch.optim.AdamW(model.parameters(), fused=trial["fused"] or None)
# The scale starts too high and grows back often, so there are overflows throughout.
scaler = torch.amp.GradScaler("cpu", 2.0**124, growth_interval=8, enabled=trial["scaler"])
data = torch.randn(2 * BATCH, WIDTH).to(device)
overflows = 0


for step in range(1, trial["steps"] + 1):
    share = sizes.uniform(1 - trial["unevenness"], 1 + trial["unevenness"])
    output = model(data[: max(2, int(BATCH * share))])
    compute(0.025 * share)
    scaler.scale(1000 * (output - 1).square().mean()).backward()
    scale = scaler.get_scale()
    scaler.step(optimizer)
    scaler.update()
    overflows += scaler.get_scale() < scale
    optimizer.zero_grad()

    if rank == 0 and step % trial["checkpoint_every"] == 0:
        torch.save([torch.zeros(1 << 21)], "checkpoint.pt")
    if step % trial["evaluate_every"] == 0:
        if rank == 0 or trial["parallel"] == "fsdp":
            with torch.no_grad():
                module(data)
                compute(0.06)
        if trial["barrier"] and not is_simulated:
            dist.barrier()
    end_step()

assert overflows > 2 or not trial["scaler"]
if is_simulated:
    torch.sim.synchronize()
    if trial["parallel"] == "fsdp":
        torch.sim.take_errors()  # FSDP2's own: see the simulator's README
dist.destroy_process_group()
