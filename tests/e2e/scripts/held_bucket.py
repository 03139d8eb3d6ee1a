"""Takes 11 steps, in each of which backward sleeps for 0.3 s between its two buckets."""

import time

import torch.distributed as dist
from common import named, step
from torch import nn

WIDTH = 600  # so that a layer fills DDP's first bucket of 1 MiB


def sleep_in_backward(_module, _input, output):
    output.register_hook(lambda _: time.sleep(0.3))


dist.init_process_group("gloo")
module = named("Net", nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))
module[0].register_forward_hook(sleep_in_backward)
model = nn.parallel.DistributedDataParallel(module)
for number in range(11):
    step(model, number, WIDTH)
dist.destroy_process_group()
