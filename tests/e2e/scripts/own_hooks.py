"""Registers hooks in each way that DDP offers."""

import torch
import torch.distributed as dist
from common import assert_same_on_all_ranks, named, step
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.nn.parallel import DistributedDataParallel


def counting_hook(calls, bucket):
    calls.append(bucket.index())
    return allreduce_hook(None, bucket)


dist.init_process_group("gloo")
calls = []
own = DistributedDataParallel(named("Own", nn.Linear(4, 4)))
own.register_comm_hook(calls, counting_hook)
try:
    own.register_comm_hook(calls, counting_hook)
except RuntimeError as error:
    assert "only be called once" in str(error)  # noqa: PT017
else:
    raise AssertionError("a second hook was accepted")

builtin = DistributedDataParallel(named("Builtin", nn.Linear(4, 4)))
builtin._register_builtin_comm_hook(dist.BuiltinCommHookType.ALLREDUCE)
fused = DistributedDataParallel(named("FusedOptimizer", nn.Linear(4, 4)))
fused._register_fused_optim(torch.optim.SGD, 0.1)
module = named("OptimizerInBackward", nn.Linear(4, 4))
_apply_optimizer_in_backward(torch.optim.SGD, module.parameters(), {"lr": 0.1})
DistributedDataParallel(module)(torch.ones(4))  # registers its hook, which only a GPU can run

for model in (own, builtin, fused):
    weight = model.module[0].weight
    before = weight.detach().clone()
    for number in range(3):
        step(model, number)
    steps_itself = model is fused
    assert torch.equal(weight, before) != steps_itself, type(model.module)
    assert_same_on_all_ranks(weight if steps_itself else weight.grad)
print("own hook calls", len(calls))
dist.destroy_process_group()
