"""Raises in backward in every other step, under each hook of a JSON map {label: hook}.

It saves the worst gradient error of the successful steps. The failing steps' gradients are 1,000
times as large, so that any residue of them shows even under a lossy hook.
"""

import json
import os
import sys
import time

import torch
import torch.distributed as dist
from common import choose_hook, move_to_own_host
from torch import nn

LAYERS = 6  # and as many dense buckets
STEPS = 8


class Probe(nn.Module):
    """A model with a linear loss, so that its gradients equal its input."""

    def __init__(self, sparse):
        super().__init__()
        self.dense = nn.ParameterList(torch.zeros(48, 48) for _ in range(LAYERS))
        self.table = nn.Embedding(48, 48, sparse=sparse)

    def forward(self, gradients):
        used = [*self.dense, self.table(torch.arange(48))]
        return sum(
            (value * gradient).sum() for value, gradient in zip(used, gradients, strict=True)
        )


def gradients_of(rank, step):
    """Returns a step's gradients: matrices of rank 1, which PowerSGD can represent."""
    draw = torch.Generator().manual_seed(rank * STEPS + step)
    return torch.randn(LAYERS + 1, 48, 1, generator=draw) * torch.randn(48, generator=draw)


def fail_in_backward(model, step, layer):
    def out_of_memory(_):
        raise torch.OutOfMemoryError("pretended")

    handle = model.module.dense[layer].register_hook(out_of_memory)
    loss = model(1000 * gradients_of(rank, step))
    # Rank 1 is late, so the other ranks move on with buckets still in flight.
    time.sleep(0.02 * (rank == 1))
    try:
        loss.backward()
    except torch.OutOfMemoryError:
        model.reducer._reset_state()
    else:
        raise AssertionError("backward did not fail")
    handle.remove()


def error_in(model, step):
    model(gradients_of(rank, step)).backward()
    members = dist.get_process_group_ranks(model.process_group)
    expected = sum(gradients_of(member, step) for member in members) / len(members)
    found = [p.grad.to_dense() for p in (*model.module.dense, model.module.table.weight)]
    return max(((f - e).norm() / e.norm()).item() for f, e in zip(found, expected, strict=True))


def wrap(name, sparse=True, **options):
    model = nn.parallel.DistributedDataParallel(
        type(name, (Probe,), {})(sparse), bucket_cap_mb=0.005, **options
    )
    for step in range(2):  # until DDP has rebuilt its buckets
        model.zero_grad()
        error_in(model, step)
    return model


def worst_error(name, layer, barrier, views=False):
    model = wrap(name, gradient_as_bucket_view=views)
    errors = []
    for step in range(0, STEPS, 2):
        fail_in_backward(model, step, layer)
        if barrier:
            dist.barrier()
        model.zero_grad(set_to_none=not views)
        errors.append(error_in(model, step + 1))
    return max(errors)


def worst_error_in_new_group(name, late_sender, views=False):
    """Recovers in new groups, since rank 1 has sent buckets that rank 0 never will.

    With late_sender, rank 2 sends buckets to the old group while rank 1 is in its next backward.
    """

    def let_rank_2_send(_):
        store.set(f"{name} is in backward", "")
        store.wait([f"{name} has sent"])
        time.sleep(0.05)  # Gloo shows no sign that a part of a collective has arrived

    old_group = dist.new_group()
    groups = [dist.new_group([0, 1]), dist.new_group([2])]
    model = wrap(name, sparse=False, process_group=old_group, gradient_as_bucket_view=views)
    kept.append((model, old_group))
    if rank == 1:
        fail_in_backward(model, 2, layer=1)
        if late_sender:
            model.module.dense[0].register_hook(let_rank_2_send)
    if rank == 2 and late_sender:
        store.wait([f"{name} is in backward"])
        fail_in_backward(model, 2, layer=2)
        store.set(f"{name} has sent", "")
    model._update_process_group(groups[rank // 2])
    errors = []
    for step in (3, 4):
        model.zero_grad(set_to_none=not views)
        errors.append(error_in(model, step))
    return max(errors)


# With no core to spare, the native hook holds its buckets until backward ends.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
move_to_own_host()
dist.init_process_group("gloo")
rank = dist.get_rank()
store = dist.FileStore("store")
results = {}
kept = []  # Keep the old groups alive, since their collectives never finish.
for label, hook in json.loads(sys.argv[1]).items():
    choose_hook(hook)
    results[label] = {
        "at_once": worst_error(label, layer=1, barrier=False),
        "bucket_views": worst_error(f"{label}_views", layer=1, barrier=True, views=True),
        "new_group": worst_error_in_new_group(f"{label}_regrouped", late_sender=False),
        "late_sender": worst_error_in_new_group(f"{label}_late", late_sender=True),
        "late_sender_views": worst_error_in_new_group(
            f"{label}_both", late_sender=True, views=True
        ),
    }
    if hook.get("transport") in ("shm", "auto") or hook["name"] == "rpc":
        results[label]["uneven"] = worst_error(f"{label}_uneven", layer=rank, barrier=True)
with open(f"errors-{rank}.json", "w") as file:
    json.dump(results, file)
dist.barrier()
os._exit(0)
