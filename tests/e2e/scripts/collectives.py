"""Checks ddpd's collectives, under DDP, against one process that has all the data."""

import copy

import pytest
import torch
from torch import nn

import ddpd

world_size, rank = ddpd.init_distributed()
assert ddpd.init_distributed(port=1, rank_and_world_size=(7, 8)) == (world_size, rank)
torch.manual_seed(0)
# Rank 0 has no rows at all.
data = [torch.randn(2 * r, 3, dtype=torch.float64) for r in range(world_size)]
alone = nn.Linear(3, 2).double()
model = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))

cases = [
    (lambda y: ddpd.all_gather(y.T.contiguous().T), torch.cat, 1),
    (lambda y: ddpd.all_reduce_sum(y.sum(0)), lambda ys: torch.cat(ys).sum(0), 1 / world_size),
    (lambda y: ddpd.all_reduce_mean(y.sum(0)), lambda ys: torch.cat(ys).sum(0) / world_size, 1),
]
for collective, in_one_process, factor in cases:
    model.zero_grad()
    alone.zero_grad()
    found = collective(model(data[rank]))
    expected = in_one_process([alone(x) for x in data])
    torch.testing.assert_close(found, expected)
    for result in (found, expected):
        result.cumsum(0).sin().sum().backward()
    torch.testing.assert_close(model.module.weight.grad, factor * alone.weight.grad)

for collective in (ddpd.all_gather, ddpd.all_reduce_sum, ddpd.all_reduce_mean):
    x = torch.full((2,), rank + 1.0, requires_grad=True)
    result = collective(x)
    gradient = torch.ones_like(result)
    result.backward(gradient)
    assert x.eq(rank + 1).all()
    assert gradient.eq(1).all()

assert ddpd.all_gather(torch.tensor(rank)).tolist() == list(range(world_size))
with pytest.raises(ValueError, match="more than their first dimension"):
    ddpd.all_gather(torch.ones(2, rank + 1))
torch.distributed.destroy_process_group()
