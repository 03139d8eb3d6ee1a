"""Copies small results from a device to the host, without ever waiting for the device."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import torch

Tag = TypeVar("Tag")

_MAX_PENDING = 256


def is_capturing(device: torch.device) -> bool:
    """Whether the current stream is being captured into a graph, which would replay any check."""
    module = None if device.type == "cpu" else getattr(torch, device.type, None)
    return bool(getattr(module, "is_current_stream_capturing", bool)())


class Readback(Generic[Tag]):
    def __init__(self) -> None:
        self._pending = collections.deque[tuple[Tag, torch.Tensor, torch.device, Any]](
            maxlen=_MAX_PENDING
        )

    def start(self, tag: Tag, result: torch.Tensor) -> None:
        """Enqueues the copy on the current stream."""
        device, arrived = result.device, None
        if not result.is_cpu:
            on_host = torch.empty(result.shape, dtype=result.dtype, device="cpu", pin_memory=True)
            result = on_host.copy_(result, non_blocking=True)
            module = getattr(torch, device.type)
            arrived = module.Event()
            arrived.record(module.current_stream(device))
        self._pending.append((tag, result, device, arrived))

    def take(self) -> Iterator[tuple[Tag, list[Any]]]:
        """Yields the results that have arrived, in their order."""
        while self._pending:
            tag, result, device, arrived = self._pending[0]
            if arrived is not None and (is_capturing(device) or not arrived.query()):
                return
            self._pending.popleft()
            yield tag, result.tolist()
