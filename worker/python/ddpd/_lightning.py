"""Lets Lightning start its own ranks in a job of one worker, as it does under plain `python`.

It would otherwise take the worker's variables to mean that a launcher has started all ranks.
"""

from __future__ import annotations

import os
from types import ModuleType

from ddpd._patching import when_imported


def patch() -> None:
    for package in ("lightning.fabric", "lightning_fabric"):
        when_imported(f"{package}.plugins.environments", _patch)


def _patch(environments: ModuleType) -> None:
    # Lightning gives the ranks that it starts the true WORLD_SIZE.
    def is_started_by_lightning(_environment: object) -> bool:
        return os.environ.get("WORLD_SIZE", "1") != "1" and "LOCAL_RANK" in os.environ

    # A launcher that the worker itself runs, such as torchrun, gives its ranks their true number.
    if os.environ.get("LOCAL_WORLD_SIZE") == "1":
        environments.TorchElasticEnvironment.detect = staticmethod(lambda: False)
        environments.LightningEnvironment.creates_processes_externally = property(
            is_started_by_lightning
        )
