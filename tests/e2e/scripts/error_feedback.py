"""Saves how much of a gradient arrives, if a parameter is rarely used or the loss scale falls."""

import json
import sys

import torch
import torch.distributed as dist
from common import choose_hook, move_to_own_host
from torch import nn

USES = 200


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Parameter(torch.zeros(32, 32))
        self.trunk = nn.Parameter(torch.zeros(32, 24))

    def forward(self, uses_head=True):
        return self.trunk.sum() + ((self.head * GRADIENT).sum() if uses_head else 0)


def share_that_arrives(every, ranks):
    """Returns how much of the head's gradient arrives if `ranks` use it once in `every` steps."""
    net = Net()
    model = nn.parallel.DistributedDataParallel(net, find_unused_parameters=True)
    arrived = torch.zeros_like(GRADIENT)
    for step in range(USES * every):
        model.zero_grad()
        model(step % every == 0 and dist.get_rank() in ranks).backward()
        if net.head.grad is not None:
            arrived += net.head.grad
    given = GRADIENT * USES * len(ranks) / dist.get_world_size()
    return ((arrived * given).sum() / given.square().sum()).item()


def worst_errors_around_a_fall():
    net = Net()
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(net.parameters(), lr=0)
    scaler = torch.amp.GradScaler("cpu", init_scale=2**16)
    errors = []
    for step in range(120):
        optimizer.zero_grad()
        scaler.scale(model()).backward()
        scaler.step(optimizer)
        scaler.update(new_scale=2.0**10 if step == 59 else None)
        errors.append(((net.head.grad - GRADIENT).norm() / GRADIENT.norm()).item())
    return max(errors[:60]), max(errors[60:])


move_to_own_host()
dist.init_process_group("gloo")
GRADIENT = torch.randn(32, 32, generator=torch.Generator().manual_seed(0))
results = {}
for name in sys.argv[1:]:
    choose_hook({"name": name})
    results[name] = {
        "always": share_that_arrives(1, [0, 1]),
        "rarely": share_that_arrives(4, [0, 1]),
        "on_one_rank": share_that_arrives(2, [1]),
        "fall": worst_errors_around_a_fall(),
    }
print(json.dumps(results))
dist.destroy_process_group()
