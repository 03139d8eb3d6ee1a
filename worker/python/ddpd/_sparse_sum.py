"""Sums a sparse CPU tensor over a Gloo group, by dense collectives.

Gloo's own sparse allreduce can corrupt the heap: see "Gloo's sparse allreduce" in docs/hooks.md.
"""

from __future__ import annotations

import torch
import torch.distributed as dist


def sum_in_place(tensor: torch.Tensor, group: dist.ProcessGroup) -> None:
    """Blocks: a collective launched from a callback would take another place on each rank."""
    mine = tensor.coalesce()
    sizes = _gather(torch.tensor([len(mine.values())]), [1] * group.size(), group)
    counts = [int(size) for size in sizes]
    indices = _gather(mine.indices().t(), counts, group).t()
    values = _gather(mine.values(), counts, group)
    total = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=False)
    tensor.copy_(total.coalesce())


def _gather(rows: torch.Tensor, counts: list[int], group: dist.ProcessGroup) -> torch.Tensor:
    """All ranks' rows, in the order of the ranks."""
    padded = rows.new_zeros(max(1, *counts), *rows.shape[1:])
    padded[: len(rows)] = rows
    parts = [torch.empty_like(padded) for _ in counts]
    group.allgather([parts], [padded]).wait()
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
