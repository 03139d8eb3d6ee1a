"""Saves the gradients that FSDP2 reduces in several setups, beside their exact values."""

import copy

import torch
import torch.distributed as dist
from common import generator, named
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

dist.init_process_group("gloo")
ranks = dist.get_world_size()
mesh = init_device_mesh("cpu", (ranks,))
torch.manual_seed(0)
plain = named("Net", nn.Linear(37, 301), nn.Tanh(), nn.Linear(301, 5))  # no size divides evenly
inputs = torch.randn(8, 37, generator=generator())


def reduced(scale=1.0, steps=1, prepare=None, **options):
    """Returns the mean over `steps` of the gradient of the same batch."""
    model = fully_shard(copy.deepcopy(plain), mesh=mesh, **options)
    if prepare:
        prepare(model)
    for _ in range(steps):
        (model(inputs).square().mean() * scale).backward()
    return torch.cat([p.grad.full_tensor().flatten() for p in model.parameters()]) / steps


def only_sums(model):
    model.set_gradient_divide_factor(4.0 * ranks)
    model.set_force_sum_reduction_for_comms(True)


gradients = torch.autograd.grad(plain(inputs).square().mean(), list(plain.parameters()))
exact = torch.cat([gradient.flatten() for gradient in gradients])
dist.all_reduce(exact.div_(ranks))
large = 40000 / exact.abs().max().item()  # the sum over ranks overflows float16, but not the mean
result = {
    "exact": exact,
    "one_step": reduced(),
    "many_steps": reduced(steps=32),
    "summed": 4 * reduced(prepare=only_sums),
    "large": reduced(scale=large) / large,
    "in_bf16": reduced(mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16)),
    "overflowed": reduced(scale=float("inf") if dist.get_rank() == 1 else 1.0),
}
torch.save(result, f"result-{dist.get_rank()}.pt")
dist.destroy_process_group()
