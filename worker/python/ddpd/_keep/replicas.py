"""Finds out which kept objects are the same on all ranks, so that any can hand them over."""

from __future__ import annotations

import enum
import zlib
from collections.abc import Sequence
from typing import Any

import torch

from ddpd import _ddp, _extension, _hooks
from ddpd._checksums import checksums_of
from ddpd._keep import tensors
from ddpd._keep.exchange import Exchange
from ddpd._keep.objects import Kept, KeptModule, KeptOptimizer
from ddpd._keep.random_state import RandomState


class Layout(enum.Enum):
    REPLICATED = enum.auto()
    SHARDED = enum.auto()  # DTensors over all ranks, which can be loaded at another world size
    LOCAL = enum.auto()  # each rank has its own, as in a pipeline or under ZeRO


def digest_of(values: Sequence[torch.Tensor]) -> int:
    """Waits for the device."""
    plain = [tensor for tensor in values if tensors.is_plain(tensor) and tensor.numel() > 0]
    return zlib.crc32(str(checksums_of(plain).tolist() if plain else []).encode())


def _ddp_models_of(kept: Kept) -> list[Any]:
    own = set(map(id, kept.parameters()))
    return [model for model in _ddp.models().values() if own & set(map(id, model.parameters()))]


def is_synchronized_by_ddp(kept: Kept, world_size: int) -> bool:
    synchronized = {
        id(parameter)
        for model in _ddp_models_of(kept)
        if model.process_group.size() == world_size
        for name, parameter in model.module.named_parameters()
        if name not in model.parameters_to_ignore
    }
    return bool(synchronized) and synchronized.issuperset(map(id, kept.parameters()))


def uses_join() -> bool:
    """A rank that has run out of batches under join() misses the optimizer's steps."""
    return any(model._join_config.enable for model in _ddp.models().values())


def must_match_on_all_ranks(kept: Kept, world_size: int) -> bool:
    return (
        isinstance(kept, KeptModule)
        and is_synchronized_by_ddp(kept, world_size)
        and not uses_join()
    )


def gets_buffers_from_rank_0(kept: Kept) -> bool:
    return any(model.broadcast_buffers for model in _ddp_models_of(kept))


def known_layout(kept: Kept, world_size: int) -> Layout | None:
    """Returns None if only a comparison can tell."""
    large = kept.large_tensors()
    dtensors: list[Any] = list(filter(tensors.is_dtensor, [*kept.parameters(), *large]))
    if dtensors:
        spans_job = all(one.device_mesh.size() == world_size for one in dtensors)
        return Layout.SHARDED if spans_job else Layout.LOCAL
    if world_size == 1:
        return Layout.REPLICATED
    if isinstance(kept, KeptOptimizer) and kept.is_zero:
        return Layout.LOCAL
    if any(_hooks.keeps_gradients_local(model.reducer) for model in _ddp_models_of(kept)):
        return Layout.LOCAL
    if is_synchronized_by_ddp(kept, world_size) or not (large or kept.parameters()):
        return Layout.REPLICATED
    return None


def compare(
    objects: dict[str, Kept], random: RandomState, exchange: Exchange
) -> tuple[dict[str, Layout], list[str]]:
    """Returns the objects' layouts, and the generators whose state is the same on all ranks."""
    layouts = {name: known_layout(kept, exchange.size) for name, kept in objects.items()}
    own = {
        "objects": {
            name: layout.name if layout else digest_of(_compared_tensors(objects[name]))
            for name, layout in layouts.items()
        },
        "generators": {name: zlib.crc32(state) for name, state in random.items()},
    }

    def find_equal(ranks: list[Any]) -> dict[str, list[str]]:
        return {
            kind: [x for x in first if all(rank[kind].get(x) == first[x] for rank in ranks)]
            for kind, first in ranks[0].items()
        }

    equal = exchange.decide(own, find_equal)
    found = {
        name: (layout or Layout.REPLICATED) if name in equal["objects"] else Layout.LOCAL
        for name, layout in layouts.items()
    }
    return found, equal["generators"]


def _compared_tensors(kept: Kept) -> list[torch.Tensor]:
    if isinstance(kept, KeptModule):
        return kept.parameters()
    return [*kept.parameters(), *kept.large_tensors()]


def bucket_orders() -> dict[str, list[int]]:
    """Without native hooks an order is unknown, and given as [-1]."""
    native = _extension.native()
    return {
        label: native.rebuild_order(model.reducer) if native else [-1]
        for label, model in _ddp.models().items()
        if model.static_graph or not model.find_unused_parameters
    }


def restore_bucket_orders(orders: dict[str, list[int]]) -> bool:
    """Returns whether the first step will round its sums as it would have in an unbroken run."""
    native = _extension.native()
    are_restored = [
        (native and -1 not in order and native.set_rebuild_order(model.reducer, order))
        or model.process_group.size() <= 2  # the order of adding two changes no bit
        for label, model in _ddp.models().items()
        if (order := orders.get(label))
    ]
    return all(are_restored)
