"""What the tests' training scripts share. Like them, it knows nothing of ddpd."""

import torch
import torch.distributed as dist
from torch import nn


def named(name, *layers):
    """A Sequential whose class, and so whose `model` label, has this name."""
    return type(name, (nn.Sequential,), {})(*layers)


def generator(*keys):
    return torch.Generator().manual_seed(hash((dist.get_rank(), *keys)) % 2**31)


def step(model, number=0, width=4):
    model.zero_grad()
    model(torch.randn(8, width, generator=generator(number))).square().mean().backward()


def assert_same_on_all_ranks(tensor):
    first = tensor.detach().clone()
    dist.broadcast(first, 0)
    assert torch.equal(first, tensor)
