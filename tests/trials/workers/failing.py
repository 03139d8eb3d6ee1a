"""Trains until the trial's culprit hangs or fails, in the way that `kind` names."""

import atexit
import ctypes
import logging
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from setup_job import Net, join_group, parallelize, rank, trial

KIND = trial["kind"]
WIDTH = 64
step = -1


def is_due(*kinds):
    return KIND in kinds and rank == trial["culprit"] and step in (-1, trial["step"])


def hang():
    print("hangs at", time.time())
    time.sleep(600)


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return trial["step"] + 6

    def __getitem__(self, index):
        if rank == trial["culprit"] and index == trial["step"]:
            if KIND == "loader_killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if KIND == "data_server_refuses":
                raise ConnectionRefusedError(111, "Connection refused")
            if KIND in ("hang_in_data", "hang_until_timeout"):
                hang()
        return torch.randn(128, WIDTH)


def in_backward(_gradient):
    if is_due("hang_in_backward"):
        hang()
    if is_due("exception_in_backward"):
        raise ValueError("a bad gradient")


def before_forward(module, model):
    if is_due("hang_with_gil"):
        ctypes.PyDLL(None).sleep(600)
    if is_due("stopped"):
        os.kill(os.getpid(), signal.SIGSTOP)
    if is_due("killed"):
        os.kill(os.getpid(), signal.SIGKILL)
    if is_due("segfault"):
        ctypes.string_at(0)
    if is_due("exception_and_thread"):
        threading.Thread(target=time.sleep, args=(600,)).start()
    if is_due("exception", "exception_and_thread", "barrier_in_finally", "slow_finally"):
        raise ValueError("a bad sample")
    if is_due("misleading_exception"):
        raise RuntimeError("the metrics server said: Connection reset by peer")
    if is_due("early_exit"):
        sys.exit(0)
    if is_due("extra_barrier"):
        print("hangs at", time.time())
        dist.barrier()
    if KIND == "different_sizes" and step == trial["step"]:
        dist.all_reduce(torch.ones(2000 if rank == trial["culprit"] else 1000))
    if KIND == "evaluation_through_ddp" and step == trial["step"]:
        with torch.no_grad():
            (model if rank == trial["culprit"] else module)(torch.randn(4, WIDTH))
        dist.barrier()


def train():
    global step
    module = Net(WIDTH, has_buffers=KIND in ("evaluation_through_ddp", "skipped_backward"))
    model = parallelize(module)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    workers = int(KIND == "loader_killed")
    for step, batch in enumerate(  # noqa: B007 (the other functions read it)
        torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=workers)
    ):
        before_forward(module, model)
        output = model(batch)
        output.register_hook(in_backward)
        if not is_due("skipped_backward"):
            output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if is_due("hang_before_init"):
    hang()
if is_due("exception_before_init"):
    raise ConnectionRefusedError(111, "Connection refused")
if trial.get("lingers"):
    atexit.register(time.sleep, 600)
join_group(timeout=6 if KIND == "hang_until_timeout" else 600)
try:
    train()
except ConnectionRefusedError:
    logging.exception("cannot read the data")
    sys.exit(1)
finally:
    if KIND == "barrier_in_finally":
        dist.barrier()
    if KIND == "slow_finally":
        dist.destroy_process_group()
        time.sleep(2 * (rank == trial["culprit"]))
if KIND == "hang_at_exit" and rank == trial["culprit"]:
    threading.Thread(target=hang).start()
