"""Trains while one rank is slow or gets stuck. Its one argument is JSON that says how."""

import ctypes
import json
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from common import named
from torch import nn
from torch.utils.checkpoint import checkpoint

trouble = json.loads(sys.argv[1])
dist.init_process_group("gloo")
is_at_fault = dist.get_rank() == trouble.get("rank")
width = 8
layers = [nn.Linear(width, width) for _ in range(3)]
module = named("Net", *layers, nn.BatchNorm1d(width) if trouble.get("busy") else nn.Tanh())
if trouble.get("reentrant"):
    inner = module.forward
    module.forward = lambda x: checkpoint(inner, x.requires_grad_(), use_reentrant=True)
model = nn.parallel.DistributedDataParallel(module, bucket_cap_mb=width * width / 2**18)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
busy_seconds = trouble.get("pace", 0) * 3


def spend(phase):
    slowed = is_at_fault and trouble.get("slow") == phase
    time.sleep(trouble.get("pace", 0) + slowed * trouble.get("by", 0.2) * busy_seconds)


def stuck_here():
    while not os.path.exists("go"):
        time.sleep(0.01)


def get_stuck(how):
    print("stuck at", time.time())
    if how == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif how == "gil":
        ctypes.PyDLL(None).sleep(600)
    else:
        stuck_here()


layers[0].register_forward_hook(lambda *_: spend("forward"))
layers[0].weight.register_hook(lambda _: spend("backward"))
if trouble.get("listener") and dist.get_rank() == 0:
    threading.Thread(target=dist.recv, args=(torch.ones(1), 1), daemon=True).start()

for step in range(trouble.get("steps", 8)):
    how = (
        trouble.get("stuck")
        if step == 5 and os.getenv("TORCHELASTIC_RESTART_COUNT") == "0"
        else None
    )
    if how == "pause":
        time.sleep(2.5)
    elif how and is_at_fault:
        get_stuck(how)
    if how == "barrier":
        dist.barrier()
    spend("rest")
    optimizer.zero_grad()
    loss = model(torch.randn(64, width)).square().mean()
    loss.backward()
    optimizer.step()
    if trouble.get("busy"):
        dist.all_reduce(loss.detach())
if trouble.get("listener"):
    if dist.get_rank() == 1:
        dist.send(torch.ones(1), 0)
    dist.barrier()
dist.destroy_process_group()
