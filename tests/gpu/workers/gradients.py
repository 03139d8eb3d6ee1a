"""Compares the gradients under the hooks in its arguments, or all hooks, with plain DDP's."""

import sys

import torch
import torch.distributed as dist
from rank import delay, device, finish, gradients_of, host_waits_forbidden, named, rank, wrapped
from torch import nn

ALLOWED_ERRORS = dict.fromkeys(["allreduce", "hybrid", "rpc", "sparse_rpc", "python"], 1e-5)
ALLOWED_ERRORS |= {"fp16": 2e-3, "bf16": 2e-2, "int8": 4e-2, "powersgd": 2e-2}


class Probe(nn.Module):
    """A model whose gradient matrices have rank 1, which PowerSGD can represent."""

    def __init__(self, is_sparse=False):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(50, 256, sparse=is_sparse)
        self.layers = nn.Sequential(*(nn.Linear(256, 256) for _ in range(4)))
        # Delay backward, so that a hook that does not wait for its stream reads too early.
        self.layers[2].register_full_backward_hook(lambda *_: delay(5))

    def forward(self, row):
        return self.layers(self.table(row)).square().sum()


def train(model, forbids_waiting=False):
    rows = [torch.tensor([(7 * step + rank) % 50], device=device) for step in range(5)]
    found = []
    for step, row in enumerate(rows):
        model.zero_grad()
        loss = model(row)
        with host_waits_forbidden(forbids_waiting and step > 1):
            loss.backward()
        found.append(gradients_of(model))
    return torch.stack(found)


expected = train(wrapped(Probe(), bucket_cap_mb=0.25))
results = {}
for hook in sys.argv[1:] or ALLOWED_ERRORS:
    is_sparse = hook in ("hybrid", "rpc", "sparse_rpc")
    model = wrapped(named(hook, Probe)(is_sparse), hook, bucket_cap_mb=0.25)
    found = train(model, forbids_waiting=not is_sparse)
    first = found.clone()
    dist.broadcast(first, 0)
    error = ((found - expected).norm(dim=1) / expected.norm(dim=1)).max().item()
    results[hook] = error <= ALLOWED_ERRORS[hook] and torch.equal(first, found), error
finish(results)
