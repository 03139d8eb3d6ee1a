"""Leaves an event as garbage, for ddpd's thread to collect when it is asked for the stacks."""

import gc
import threading

import torch
from device_common import device, finish, wait_for_file

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).to(device))
model(torch.ones(2, 4).to(device)).sum().backward()
collectors = []


class Cycle:
    def __init__(self):
        self.itself = self
        self.event = torch.sim.current_stream().record_event()

    def __del__(self):
        collectors.append(threading.get_ident())


def descend(levels):
    """Describing so deep a stack allocates enough objects to start a collection."""
    if levels:
        return descend(levels - 1)
    gc.collect()
    gc.set_threshold(200)
    Cycle()
    print("waits", flush=True)
    return wait_for_file("go")


descend(500)
(collector,) = collectors
assert collector != threading.get_ident()
finish(torch.sim.take_errors())
