"""Trains in the unusual way that its argument names. Only some of those are faults."""

import contextlib
import copy
import sys

import torch
import torch.distributed as dist
from common import generator, named
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as local_sgd
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank = dist.get_rank()


def make(name, *layers, **options):
    module = named(name, nn.Linear(4, 4), *layers)
    return DistributedDataParallel(module, **options)


def loss_of(model, step, is_bad=False):
    inputs = torch.randn(8, 4, generator=generator(step))
    return model(inputs * (torch.nan if is_bad else 1)).abs().square().mean()


def train(model, steps=20, optimizer=None, bad_step=None):
    optimizer = optimizer or torch.optim.Adam(model.parameters())
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(model, step, is_bad=step == bad_step and rank == 1).backward()
        optimizer.step()


def train_scaled(model, steps, is_bad, fused=False):
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu")
    for step in range(steps):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, step, is_bad(step) and rank == 1)).backward()
        scaler.step(optimizer)
        scaler.update()


def no_faults():
    train(make("Buffers", nn.BatchNorm1d(4), broadcast_buffers=False))

    joining = make("Joining")
    with joining.join():
        train(joining, 3 + 4 * rank)
    train(joining)

    local = make("Local")
    local.register_comm_hook(
        local_sgd.PostLocalSGDState(None, dist.new_subgroups(1)[0], 2), local_sgd.post_localSGD_hook
    )
    train(local)

    sharded = make("Zero", nn.Linear(4, 4))
    train(sharded, optimizer=ZeroRedundancyOptimizer(sharded.parameters(), torch.optim.Adam))

    own = named("Ignoring", nn.Linear(4, 4), nn.Linear(4, 4))
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(own, ["1.weight", "1.bias"])
    train(DistributedDataParallel(own))

    # One optimizer has two models, and one of them pauses.
    first, second = make("First"), make("Second")
    both = torch.optim.SGD([*first.parameters(), *second.parameters()], 0.01)
    for model, steps in ((first, 60), (second, 5), (first, 60)):
        train(model, steps, both)

    skipping = make("Skipping")
    optimizer = torch.optim.SGD(skipping.parameters(), 0.01)
    for step in range(20):
        optimizer.zero_grad()
        loss_of(skipping, step, is_bad=step % 5 == rank).backward()
        if nn.utils.clip_grad_norm_(skipping.parameters(), 1).isfinite():
            optimizer.step()
        both.step()  # another model's

    clearing = make("Clearing")
    optimizer = torch.optim.SGD(clearing.parameters(), 0.01)
    for step in range(20):
        optimizer.zero_grad()
        loss_of(clearing, step, is_bad=step % 5 == rank).backward()
        for parameter in clearing.parameters():
            parameter.grad.nan_to_num_()
        optimizer.step()

    by_hand = make("ByHand")
    optimizer = torch.optim.SGD(by_hand.parameters(), 0.01)
    for step in range(20):
        optimizer.zero_grad()
        with by_hand.no_sync():
            loss_of(by_hand, step).backward()
        for parameter in by_hand.parameters():
            dist.all_reduce(parameter.grad)
        optimizer.step()

    if rank == 0:
        loss_of(copy.deepcopy(skipping.module), 0).backward()
    for fused in (False, True):
        train_scaled(make("Scaled"), 60, lambda step: step % 3 > 0, fused)


def faults():
    late = make("Unfrozen", nn.Linear(4, 4).requires_grad_(False))
    train(late.requires_grad_(True))

    bypassed = make("Bypassed")
    optimizer = torch.optim.SGD(bypassed.parameters(), 0.01)
    train(bypassed, 5, optimizer)
    train(bypassed.module, 60, optimizer)

    generator_model, critic = make("Generator"), make("Critic")
    train(generator_model)
    train(critic.module)

    accumulating = make("Accumulating")
    optimizer = torch.optim.SGD(accumulating.parameters(), 0.01)
    for step in range(40):
        with contextlib.nullcontext() if step % 4 == 3 else accumulating.no_sync():
            loss_of(accumulating, step, is_bad=step == 21 and rank == 1).backward()
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()

    table = DistributedDataParallel(named("Sparse", nn.Embedding(9, 4, sparse=True)))
    optimizer = torch.optim.SGD(table.parameters(), 0.01)
    for step in range(6):
        optimizer.zero_grad()
        (
            table(torch.tensor([rank])).sum() * (torch.inf if (step, rank) == (3, 1) else 1)
        ).backward()
        optimizer.step()

    half = DistributedDataParallel(named("Half", nn.Linear(4, 4)).bfloat16())
    half.module.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
    train(half, bad_step=7)

    train_scaled(make("Scaled"), 60, lambda step: step >= 10)


def nan_then_crash():
    model = make("Net")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(20):
        optimizer.zero_grad()
        loss_of(model, step, is_bad=(step, rank) == (9, 1)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1, error_if_nonfinite=True)
        optimizer.step()


def hybrid_sharded(seed):
    """Each shard has three replicas. Unlike DDP, FSDP2 does not copy rank 0's weights."""
    torch.manual_seed(seed)
    model = named("Hybrid", nn.Linear(4, 4), nn.Linear(4, 4))
    mesh = init_device_mesh("cpu", (3, 2), mesh_dim_names=("replicate", "shard"))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def hybrid_with_other_seeds():
    train(hybrid_sharded(seed=rank))


def hybrid_with_flipped_bit():
    model = hybrid_sharded(seed=0)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    train(model, 15, optimizer)
    if rank == 3:
        model[1].weight.detach().to_local().view(torch.int32)[1, 2] ^= 1 << 12
    train(model, 5, optimizer)


def endless():
    train(make("Net"), 10**9)


def endless_nan():
    train(make("Net"), 10**9, bad_step=9)


globals()[sys.argv[1]]()
dist.destroy_process_group()
