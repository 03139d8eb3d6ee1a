"""Peak memory of a few training steps: `memory.py MEBIBYTES {contestant: hook}`."""

from __future__ import annotations

import json
import resource
import sys

import psutil
import torch
import torch.distributed as dist
from contest import PlainDDP, hooked
from torch import nn

dist.init_process_group("gloo")
(hook,) = json.loads(sys.argv[2]).values()
layers = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(int(sys.argv[1]) // 4)))
model = PlainDDP(layers) if hook == "plain" else hooked(layers, hook)
for _ in range(5):
    model(torch.randn(8, 1024)).sum().backward()
buffers = sum(m.size for m in psutil.Process().memory_maps() if "ddpd-gradients" in m.path)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
if dist.get_rank() == 0:
    print("result", json.dumps({"peak": peak, "buffers": buffers / 2**20}))
dist.destroy_process_group()
