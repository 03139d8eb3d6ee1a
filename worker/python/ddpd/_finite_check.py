"""Finds gradients that are not finite on this rank, for FSDP2 and the Python fallback hook.

worker/runtime/finite_check.hpp does the same for the native hooks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ddpd._readback import Readback, is_capturing


class FiniteCheck:
    def __init__(self) -> None:
        self._norms = Readback[tuple[int, list[Any]]]()

    def add_bucket(self, step: int, bucket: Any) -> None:
        whole = bucket.buffer()
        if whole.is_sparse:
            self.add(step, [whole], bucket.parameters())
        elif not (whole.is_cpu and _has_finite_sum(whole)):
            self.add(step, bucket.gradients(), bucket.parameters())

    def add(self, step: int, gradients: Sequence[torch.Tensor], owners: Sequence[Any]) -> None:
        """Checks gradients that are about to be reduced. take() returns their `owners`."""
        if not gradients or is_capturing(gradients[0].device):
            return
        with torch.no_grad():
            values = [one._values() if one.is_sparse else one for one in gradients]
            if values[0].is_cpu and all(map(_has_finite_sum, values)):
                return
            used = [i for i, one in enumerate(values) if one.numel() > 0]
            if used:
                norms = torch._foreach_norm([values[i] for i in used], math.inf)
                self._norms.start((step, [owners[i] for i in used]), torch.stack(norms))

    def take(self) -> list[tuple[int, Any]]:
        """Returns the step and the owner of each bad gradient that has been found since."""
        return [
            (step, owner)
            for (step, owners), norms in self._norms.take()
            for owner, norm in zip(owners, norms, strict=True)
            if not math.isfinite(norm)
        ]


def _has_finite_sum(values: torch.Tensor) -> bool:
    """On the CPU this is a much faster proof that all values are finite."""
    return math.isfinite(abs(values.sum().item()))
