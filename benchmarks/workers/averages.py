"""One bucket's mean: `averages.py MEBIBYTES|sparse ROUNDS REPEATS {contestant: hook}`."""

from __future__ import annotations

import json
import sys
from typing import Any

import torch
import torch.distributed as dist
import torch_rpc_peer
from contest import Work, contest, hook_alone, hooked
from torch import nn

TABLE, ROWS, WIDTH = 1_000_000, 16_384, 64


def gradient() -> torch.Tensor:
    if sys.argv[1] != "sparse":
        return torch.randn(int(sys.argv[1]) << 18)
    rows, values = torch.randint(TABLE, (1, ROWS)), torch.randn(ROWS, WIDTH)
    return torch.sparse_coo_tensor(rows, values, (TABLE, WIDTH), check_invariants=False)


def contestant(hook: Any, source: torch.Tensor) -> Work:
    """A sparse mean replaces its input, so everybody starts each time from a copy of `source`."""
    size = dist.get_world_size()
    if hook == "gloo":
        return lambda: dist.all_reduce(source.clone().div_(size))
    if hook in ("torch rpc", "torch rpc tcp"):
        return torch_rpc_peer.averaging(source, tcp_only=hook.endswith("tcp"))
    if not source.is_sparse:
        return hook_alone(hooked(nn.ParameterList([source.clone()]), hook))
    model = hooked(nn.Embedding(TABLE, WIDTH, sparse=True), hook)
    model(torch.zeros(1, dtype=torch.long)).sum().backward()
    return hook_alone(model, lambda bucket: bucket.copy_(source))


dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
own = gradient()
contestants = {name: contestant(hook, own) for name, hook in json.loads(sys.argv[4]).items()}
contest(contestants, rounds=int(sys.argv[2]), repeats=int(sys.argv[3]))
torch_rpc_peer.shut_down()
dist.destroy_process_group()
