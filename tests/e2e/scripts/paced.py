"""Trains until it is killed, with phases that sleep for known times.

The file `pace`, read at each step, gives the seconds for each rank: {"0": {"forward": 0.02, ...},
"1": ...}. The phases are forward, backward, rest and, with --own-hook, link. With --drift,
the replicas differ.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from common import named, step
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

import ddpd

WIDTH = 64
WARM_UP = 3  # steps with no sleep, so that all series begin within one scrape


def sleep(part):
    if number >= WARM_UP:
        time.sleep(json.loads(Path("pace").read_text())[str(dist.get_rank())].get(part, 0))


def over_a_slow_link(group, bucket):
    def arrive(reduced):
        sleep("link")
        return reduced.value()

    return allreduce_hook(group, bucket).then(arrive)


dist.init_process_group("gloo")
module = named("Paced", nn.Linear(WIDTH, WIDTH))
module[0].register_forward_hook(lambda *_: sleep("forward"))
module[0].weight.register_hook(lambda _: sleep("backward"))
model = nn.parallel.DistributedDataParallel(module)
if "--own-hook" in sys.argv:
    model.register_comm_hook(None, over_a_slow_link)
if "--drift" in sys.argv:
    module[0].bias.data += dist.get_rank()
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for number in itertools.count():
    ddpd.record_start("data", number, "load")
    sleep("rest")
    ddpd.record_end("data", number)
    step(model, number, WIDTH)
    optimizer.step()
