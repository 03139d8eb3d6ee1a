"""Two models of one class, fed by forked and by spawned DataLoader workers."""

import sys

import torch
import torch.distributed as dist
from common import assert_same_on_all_ranks
from torch import nn


class Noise(torch.utils.data.Dataset):
    def __init__(self, spawned):
        self.spawned = spawned

    def __len__(self):
        return 16

    def __getitem__(self, index):
        assert not (self.spawned and "ddpd._native" in sys.modules)
        return torch.randn(4)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    first, second = (
        nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 4))) for _ in range(2)
    )
    for context in ("spawn", "fork"):
        data = Noise(context == "spawn")
        for x in torch.utils.data.DataLoader(
            data, 4, num_workers=1, multiprocessing_context=context
        ):
            second(first(x)).square().sum().backward()
    for model in (first, second):
        assert_same_on_all_ranks(model.module[0].weight.grad)
    dist.destroy_process_group()
