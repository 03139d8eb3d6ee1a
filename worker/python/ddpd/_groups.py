"""Questions about process groups whose answers depend on torch's version."""

from __future__ import annotations

import torch
import torch.distributed as dist


def backend_name(group: dist.ProcessGroup, device: torch.device) -> str:
    name = str(group._get_backend(device).name())
    return "nccl" if name.startswith("nccl") else name  # later torches have nccl2 and nccl-lazy


def reduce_scatter(output: torch.Tensor, whole: torch.Tensor, group: dist.ProcessGroup) -> None:
    getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)(output, whole, group=group)
