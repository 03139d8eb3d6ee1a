"""The lossy hooks as reduce-scatters, for FSDP2. They are tensor operations, for any device.

Each takes (shard, whole, group, scale), sets `shard` to this rank's part of the sum over ranks of
whole * scale, and returns the bytes that it has sent. None reads a value on the host.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
import torch.distributed as dist

from ddpd._groups import reduce_scatter

ReduceScatter = Callable[[torch.Tensor, torch.Tensor, dist.ProcessGroup, float], int]
COMPRESSING = ("bf16", "fp16", "int8")

_BLOCK = 256  # values that share a scale
_MAX_PIECE = 8 << 20  # values that are quantised at once, which bounds the temporary memory
_GOLDEN_RATIO = 0.6180339887498949
_calls = 0


def for_hook(hook: str, whole: torch.Tensor) -> ReduceScatter | None:
    """Returns None if FSDP2's own reduce-scatter is to run."""
    if hook in ("bf16", "fp16") and whole.element_size() > 2:
        return functools.partial(_cast, torch.bfloat16 if hook == "bf16" else torch.float16)
    return {"int8": _int8, "noop": _noop}.get(hook)


def _noop(shard: torch.Tensor, whole: torch.Tensor, group: dist.ProcessGroup, scale: float) -> int:
    torch.mul(whole.view(group.size(), -1)[group.rank()], scale * group.size(), out=shard)
    return 0


def _cast(
    dtype: torch.dtype,
    shard: torch.Tensor,
    whole: torch.Tensor,
    group: dist.ProcessGroup,
    scale: float,
) -> int:
    """Sends the terms of the mean, so that values overflow only if their mean does."""
    packed = torch.mul(whole, 1 / group.size(), out=torch.empty_like(whole, dtype=dtype))
    mean = torch.empty_like(shard, dtype=dtype)
    reduce_scatter(mean, packed, group)
    shard.copy_(mean)
    if scale * group.size() != 1:
        shard.mul_(scale * group.size())
    return packed.nbytes


def _int8(shard: torch.Tensor, whole: torch.Tensor, group: dist.ProcessGroup, scale: float) -> int:
    """Sends each rank its part in bytes, and adds the parts in float32.

    Error feedback would need a residual of the whole gradient on each rank, which is the memory
    that FSDP2 saves. So the rounding is dithered instead, which has no bias either.
    """
    global _calls
    _calls += 1
    rank, ranks = group.rank(), group.size()
    parts = whole.view(ranks, -1)
    # A different threshold for each place in a block, each call and each rank.
    shift = ((_calls * ranks + rank) * _GOLDEN_RATIO) % 1
    dither = (_places(whole.device) + shift).frac_()
    width = max(_BLOCK, _MAX_PIECE // ranks // _BLOCK * _BLOCK)
    sent = 0
    for start in range(0, len(shard), width):
        piece = parts[:, start : start + width]
        outgoing = _quantized(piece, dither)
        incoming = torch.empty_like(outgoing)
        dist.all_to_all_single(incoming, outgoing, group=group)
        terms = _dequantized(incoming)[:, : piece.size(1)]
        terms[rank] = piece[rank]  # this one has not travelled
        shard[start : start + width] = terms.sum(0).mul_(scale)
        sent += outgoing.nbytes
    return sent


@functools.cache
def _places(device: torch.device) -> torch.Tensor:
    return torch.arange(_BLOCK, dtype=torch.float32, device=device).div_(_BLOCK)


def _quantized(rows: torch.Tensor, dither: torch.Tensor) -> torch.Tensor:
    """Encodes each block as its values, followed by the bytes of its scale.

    A block that is not finite gets a scale that is not finite, so a GradScaler sees the overflow.
    """
    padded = torch.nn.functional.pad(rows, (0, -rows.size(1) % _BLOCK))
    blocks = padded.float().reshape(len(rows), -1, _BLOCK)
    scales = blocks.abs().amax(-1, keepdim=True).div_(127)
    scales.clamp_min_(torch.finfo(torch.float32).tiny)
    values = torch.addcdiv(dither, blocks, scales).floor_().clamp_(-127, 127).to(torch.int8)
    return torch.cat([values, scales.view(torch.int8)], -1)


def _dequantized(packed: torch.Tensor) -> torch.Tensor:
    scales = packed[..., _BLOCK:].contiguous().view(torch.float32)
    return (packed[..., :_BLOCK] * scales).view(len(packed), -1)
