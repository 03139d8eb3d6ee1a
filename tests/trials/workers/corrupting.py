"""Trains while the trial's culprit corrupts its gradients or its replica, as `kind` says."""

import contextlib
import random

import torch
import torch.distributed as dist
from setup_job import Net, device, is_simulated, join_group, parallelize, rank, trial

KIND = trial["kind"]
WIDTH = 256

join_group()
choices = random.Random(trial["seed"])
module = Net(WIDTH)
model = parallelize(module)
is_culprit = rank == trial["culprit"]
rate = 0.011 if KIND == "other_learning_rate" and is_culprit else 0.01
optimizer = torch.optim.SGD(model.parameters(), rate)
target = dict(module.named_parameters())[trial["parameter"]]
place = choices.randrange(target.numel() - 1)


def is_due(*kinds):
    return KIND in kinds and is_culprit and step == trial["step"]


def corrupt_gradient(gradient):
    if is_due("one_nan", "one_inf"):
        gradient = gradient.contiguous().clone()
        gradient.view(-1)[place : place + 1].fill_(torch.nan if KIND == "one_nan" else -torch.inf)
    return gradient


@torch.no_grad()
def corrupt_replica():
    pair = target.view(-1)[place : place + 2]
    if is_due("flipped_bit"):
        bit = choices.choice([*range(23), 31])  # of the mantissa, or the sign
        pair[:1].view(torch.int32).bitwise_xor_(-(2**31) if bit == 31 else 1 << bit)
    if is_due("swapped_values"):
        pair.copy_(pair.flip(0))


if trial["parallel"] == "ddp":
    target.register_hook(corrupt_gradient)
for step in range(trial["step"] + 100):
    if is_due("flipped_bit", "swapped_values"):
        corrupt_replica()
    batch = torch.randn(16, WIDTH)
    if is_due("nan_in_batch"):
        batch[3, 5] = torch.nan
    with model.no_sync() if KIND == "always_no_sync" else contextlib.nullcontext():
        output = (module if KIND == "bypasses_wrapper" else model)(batch.to(device))
        output.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if is_simulated and step % 8 == 0:
        output.sum().item()  # as for a log
dist.destroy_process_group()
