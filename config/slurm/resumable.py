"""Trains from its checkpoint, and saves one when it is warned. It knows nothing of ddpd."""

import argparse
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--finish-if", type=Path, help="finishes early once this file is there")
options = parser.parse_args()

warnings: list[int] = []
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda received, _: warnings.append(received))

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
step = 0
if os.path.exists("checkpoint.pt"):
    step, weights = torch.load("checkpoint.pt")
    model.load_state_dict(weights)
first_step = step

is_warned = is_finished = False
while not (is_warned or is_finished):
    inputs = torch.randn(64, 32)
    optimizer.zero_grad()
    (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    if step == first_step and dist.get_rank() == 0:
        print("from step", step)
    step += 1
    # Ranks get a signal at different moments, and must leave at the same step.
    is_told = options.finish_if is not None and options.finish_if.exists()
    reasons = torch.tensor([len(warnings), step >= options.steps or is_told])
    dist.all_reduce(reasons)
    is_warned, is_finished = reasons.bool().tolist()

if dist.get_rank() == 0:
    torch.save((step, model.state_dict()), "checkpoint.draft")
    os.replace("checkpoint.draft", "checkpoint.pt")
    print("saved at step", step)
    if is_finished:
        Path("finished").touch()
dist.destroy_process_group()
