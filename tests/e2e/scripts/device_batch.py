"""Exchanges one large batch of messages, which the backend coalesces, and waits for the file go."""

import torch
import torch.distributed as dist
from device_common import argument, device, finish, rank, wait_for_file

sent = [torch.full((4,), float(number), device=device) for number in range(argument)]
received = [torch.empty(4, device=device) for _ in sent]
ops = [dist.P2POp(dist.isend, tensor, 1 - rank) for tensor in sent]
ops += [dist.P2POp(dist.irecv, tensor, 1 - rank) for tensor in received]
(work,) = dist.batch_isend_irecv(ops)
work.wait()
dist.all_reduce(torch.ones(1, device=device))
wait_for_file("go")
finish([tensor[0].item() for tensor in received])
