"""Trains one model without DDP, and saves this rank's weights. It imports nothing of ddpd.

The argument is JSON, with any of the keys of `job` below.
"""

import gc
import json
import math
import os
import re
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, TensorDataset

job = SimpleNamespace(
    kind="fsdp",  # or custom_fsdp, hybrid, tensor, by_hand, or the name of a pipeline's schedule
    steps=16,
    device="cpu",
    slow=None,  # [rank, place, seconds]
    slow_stage=None,  # [stage, seconds] in each forward pass
    stuck=None,  # [rank, step]; it goes on when the file `go` exists
    compile=None,  # model, in_place or function
    compiler="aot_eager",
    # These are for the device `sim`.
    settings={},
    block_seconds=0,  # for a block's forward pass, and twice that for its backward pass
)
vars(job).update(json.loads(sys.argv[1]))
WIDTH, BATCH, LAYERS, MICROBATCHES = 64, 8, 4, 4
HEAD_START = 6  # seconds, so that a busy machine does not starve the device

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if job.device == "sim":
    torch.sim.set_device(rank)
    torch.sim.configure(**job.settings)
dist.init_process_group("simccl" if job.device == "sim" else "gloo")
torch.manual_seed(0)


signal.signal(signal.SIGUSR1, lambda *_: print("got SIGUSR1"))


def delay(place):
    if job.slow_stage and (rank // (ranks // 2), place) == (job.slow_stage[0], "forward"):
        time.sleep(job.slow_stage[1])
    if job.slow and job.slow[:2] == [rank, place]:
        on_device = job.device == "sim" and place in ("forward", "backward")
        (torch.sim.compute if on_device else time.sleep)(job.slow[2])


class Delay(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, x):
        delay("forward")
        return x.clone()

    @staticmethod
    def backward(_ctx, gradient):
        delay("backward")
        return gradient


class Compute(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, x):
        torch.sim.compute(job.block_seconds)
        return x.clone()

    @staticmethod
    def backward(_ctx, gradient):
        torch.sim.compute(2 * job.block_seconds)
        return gradient


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.down(self.up(x).relu())
        return Compute.apply(x) if job.block_seconds else x


class Net(nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x):
        x = self.blocks(x)
        return x if job.compile else Delay.apply(x)


class Optimizer(torch.optim.SGD):
    def step(self, closure=None):
        delay("optimizer")
        return super().step(closure)


class Garbage:
    """Only the cycle collector frees it."""

    def __init__(self):
        self.itself = self

    def __del__(self):
        delay("gc")


def collate(rows):
    delay("data")
    return torch.stack([row for (row,) in rows])


def loss_of(output, target):
    return (output - target).square().mean()


class OwnReduceScatter:
    def allocate(self, size, *, dtype, device):
        return torch.empty(size, dtype=dtype, device=device)

    def __call__(self, output_tensor, input_tensor, group, op):
        dist.all_reduce(input_tensor, op, group)
        output_tensor.copy_(input_tensor.chunk(group.size())[group.rank()])


def shard(model, mesh):
    from torch.distributed.fsdp import fully_shard

    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
        if job.kind == "custom_fsdp":
            module.set_custom_reduce_scatter(OwnReduceScatter())


def split_tensors(model, mesh):
    from torch.distributed.tensor import parallel

    for block in model.blocks:
        plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        parallel.parallelize_module(block, mesh, plan)


def as_pipeline(blocks):
    """Makes two stages, each sharded over half of the ranks if those are several."""
    from torch.distributed import pipelining

    mesh = init_device_mesh(job.device, (2, ranks // 2), mesh_dim_names=("pp", "dp"))
    stage = mesh["pp"].get_local_rank()
    model = Net(blocks[:1] if stage == 0 else blocks[1:]).to(job.device)  # unequal on purpose
    if ranks > 2:
        shard(model, mesh["dp"])
    device = torch.device("sim", rank) if job.device == "sim" else torch.device("cpu")
    shapes = [torch.zeros(BATCH // MICROBATCHES, WIDTH, requires_grad=g) for g in (stage > 0, True)]
    stage_of_model = pipelining.PipelineStage(
        model, stage, 2, device, *shapes, group=mesh["pp"].get_group()
    )
    schedule = getattr(pipelining, job.kind)(stage_of_model, MICROBATCHES, loss_fn=loss_of)
    return model, lambda x: schedule.step(x) if stage == 0 else schedule.step(target=x.flip(1))


def as_one_model(blocks):
    model = Net(blocks).to(job.device)
    if job.kind == "hybrid":
        names = ("replicate", "shard")
        shard(model, init_device_mesh(job.device, (ranks // 2, 2), mesh_dim_names=names))
    elif job.kind != "by_hand":
        mesh = init_device_mesh(job.device, (ranks,), mesh_dim_names=(job.kind,))
        (split_tensors if job.kind == "tensor" else shard)(model, mesh)
    call = model
    if job.compile == "in_place":
        model.compile(backend=job.compiler)
    elif job.compile:
        whole = model if job.compile == "model" else lambda x: model(x).clone()
        call = torch.compile(whole, backend=job.compiler)

    def run_passes(x):
        loss_of(call(x), x.flip(1)).backward()
        for parameter in model.parameters() if job.kind == "by_hand" else ():
            dist.all_reduce(parameter.grad.div_(ranks))

    return model, run_passes


def get_stuck():
    if job.device == "sim":
        torch.sim.compute(math.inf)
        return
    Path("stuck").write_text(str(time.time()))
    deadline = time.monotonic() + 240
    while not os.path.exists("go"):
        assert time.monotonic() < deadline, "nobody made the file go"
        time.sleep(0.01)


build = as_pipeline if job.kind.startswith("Schedule") else as_one_model
model, run_passes = build([Block() for _ in range(LAYERS)])
optimizer = Optimizer(model.parameters(), lr=0.05, momentum=0.5)
step_optimizer = optimizer.step
if job.compile == "function":
    step_optimizer = torch.compile(optimizer.step, backend=job.compiler)
seed = torch.Generator().manual_seed(0 if job.kind == "tensor" else rank)
rows = TensorDataset(torch.randn(job.steps * BATCH, WIDTH, generator=seed).to(job.device))
marks = []
for step, batch in enumerate(DataLoader(rows, BATCH, collate_fn=collate)):
    if job.block_seconds and step == 0:
        torch.sim.compute(HEAD_START)
    if job.block_seconds and step in (2, job.steps - 1):
        marks.append(torch.Event(job.device, enable_timing=True))
        marks[-1].record()
    if job.stuck == [rank, step]:
        get_stuck()
    delay("other")
    Garbage()
    gc.collect(1)
    run_passes(batch)
    step_optimizer()
    optimizer.zero_grad()

local = [getattr(p, "_local_tensor", p).detach().cpu() for p in model.parameters()]
if marks and rank == 0:
    Path("seconds").write_text(str(marks[0].elapsed_time(marks[1]) / 1e3))
del model, optimizer, step_optimizer, run_passes
gc.collect()
graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"] if job.compile else 0
# FSDP2 frees gradients without record_stream, which is safe by a wait that comes only later. The
# simulator objects all the same, so the tests compare its objections with those under torchrun.
races = (
    {re.sub(r"\d+", "", race) for race in torch.sim.take_errors()} if job.device == "sim" else {}
)
torch.save({"weights": local, "graphs": graphs, "races": races}, f"result-{rank}.pt")
dist.barrier()
dist.destroy_process_group()
