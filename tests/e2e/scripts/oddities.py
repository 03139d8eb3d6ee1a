"""Does unusual things that work under torchrun, and must not crash or leak under ddpd."""

import ctypes
import dataclasses
import io
import subprocess
import sys

import psutil
import torch
import torch.distributed as dist
from torch import nn


@dataclasses.dataclass
class Output:
    value: torch.Tensor
    family: list
    unset: int = dataclasses.field(init=False)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4096, 256, sparse=True)
        self.wide = nn.Parameter(torch.zeros(5 << 20))  # several requests to a server

    def forward(self):
        output = Output(
            self.table(torch.arange(4096)).sum() + self.wide.sum() * (1 + dist.get_rank()), []
        )
        output.family.append(output)
        return output


# Has malloc unmap large blocks, or its free lists would make the resident size vary by 100 MiB.
M_MMAP_THRESHOLD = -3
ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(Net())
if dist.get_rank() == 0:
    subprocess.run([sys.executable, "-c", "import torch; 1 / 0"], check=False)
sizes = []
for _ in range(60):
    model.zero_grad()
    model().value.backward()
    assert model.module.wide.grad.eq(1.5).all()
    torch.save(model.module.table.weight.grad, io.BytesIO())
    sizes.append(psutil.Process().memory_info().rss)
assert sizes[-1] - sizes[10] < 100 << 20, sizes  # leaking a gradient in each step would add 200 MiB
print("trained")
dist.recv(torch.zeros(1), 1 - dist.get_rank())  # until it is stopped
