"""Saves and loads state with DTensors, as of FSDP2, through torch.distributed.checkpoint."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ddpd._keep import tensors
from ddpd._keep.objects import Kept, KeptOptimizer

FOLDER = "sharded"
_SHARD = "ddpd_shard"  # the key that marks a dict as a placeholder for a DTensor

KeyPath = tuple[Any, ...]


def _replace(value: Any, path: KeyPath, change: Callable[[Any, KeyPath], Any]) -> Any:
    if isinstance(value, dict) and _SHARD not in value:
        copy = value.copy()
        copy.update({key: _replace(item, (*path, key), change) for key, item in value.items()})
        if hasattr(value, "_metadata"):
            copy._metadata = value._metadata  # type: ignore[attr-defined]
        return copy
    if type(value) in (list, tuple):
        return type(value)(_replace(item, (*path, i), change) for i, item in enumerate(value))
    return change(value, path)


def take_out(name: str, state: Any, shards: dict[str, Any]) -> Any:
    """Moves the DTensors to `shards`, and returns the state with placeholders."""

    def placeholder(value: Any, path: KeyPath) -> Any:
        if not tensors.is_dtensor(value):
            return value
        key = ".".join(map(str, (name, *path)))
        shards[key] = value
        layout = {"shape": tuple(value.shape), "dtype": value.dtype, "placements": value.placements}
        return {_SHARD: key} | layout

    return _replace(state, (), placeholder)


def put_back(kept: Kept, state: Any, shards: dict[str, Any]) -> Any:
    """Replaces the placeholders by empty DTensors for this job, and adds them to `shards`."""
    from torch.distributed.tensor import empty

    live = None if isinstance(kept, KeptOptimizer) else kept.state()
    parameters = kept.parameters()

    def dtensor(value: Any, path: KeyPath) -> Any:
        if not isinstance(value, dict):
            return value
        like: Any = parameters[path[1]] if live is None else live
        for key in () if live is None else path:
            like = like[key]
        placements = like.placements if like.shape == value["shape"] else value["placements"]
        shards[value[_SHARD]] = empty(
            value["shape"],
            dtype=value["dtype"],
            device_mesh=like.device_mesh,
            placements=placements,
        )
        return shards[value[_SHARD]]

    return _replace(state, (), dtensor)


class ShardFiles:
    """All ranks must make it together. Its Gloo group lets a thread save beside the training."""

    def __init__(self) -> None:
        import torch.distributed.checkpoint  # noqa: F401 (not first in that thread)

        self._group = dist.new_group(backend="gloo")

    def save(self, shards: dict[str, Any], checkpoint: Path) -> list[Path]:
        """Returns the files that this rank has written."""
        folder, rank = checkpoint / FOLDER, dist.get_rank()
        # Copying ahead would make a context on GPU 0, though the shards are on the host.
        writer = vars(torch.distributed.checkpoint)["FileSystemWriter"](
            folder, per_thread_copy_ahead=0
        )
        self._call("save", shards, storage_writer=writer)
        return [*folder.glob(f"__{rank}_*"), *([folder / ".metadata"] if rank == 0 else [])]

    def load(self, shards: dict[str, Any], checkpoint: Path) -> None:
        self._call("load", shards, checkpoint_id=checkpoint / FOLDER)

    def _call(self, name: str, shards: dict[str, Any], **place: object) -> None:
        module = torch.distributed.checkpoint
        try:
            getattr(module, name)(shards, process_group=self._group, **place)
        except module.CheckpointException as error:  # type: ignore[attr-defined]  # no Exception
            cause = next(iter(error.failures.values()))[0]
            raise OSError(f"cannot {name} the shards: {cause}") from cause
