"""What the parts of ddpd.keep() share: the kept objects, and what is known about them."""

from __future__ import annotations

import math
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from ddpd import _recorder
from ddpd._environment import job_variables
from ddpd._keep import objects as kept_objects
from ddpd._keep import replicas
from ddpd._keep.memory import NodeMemory
from ddpd._keep.notes import Note, NoteStore
from ddpd._keep.objects import Kept
from ddpd._keep.random_state import Generators
from ddpd._keep.replicas import Layout
from ddpd._keep.shards import ShardFiles
from ddpd._keep.snapshot import Snapshot
from ddpd._keep.timeline import Timeline, Versions
from ddpd._protocol import Variable

FAILED = "ddpd.keep() had failed"  # begins the `obstacle` of a rank that makes no more notes


class TrainingState:
    def __init__(self, rank: int, world_size: int) -> None:
        variables = job_variables()
        self.rank, self.world_size = rank, world_size
        self.attempt = int(variables.get(Variable.KEEP_ATTEMPT, "0"))
        self.script = os.path.basename(sys.argv[0])  # a worker may run several in turn
        is_spawned = _recorder.job_world_size() < world_size
        self.worker = rank if is_spawned else int(variables.get(Variable.RANK_SLOT, "0"))
        self.memory = NodeMemory(self.worker)
        self.notes = NoteStore(self.memory)
        self.timeline = Timeline(self.notes)
        self.generators = Generators()

        self.objects: dict[str, Kept] = {}
        self.layouts: dict[str, Layout] = {}  # once the ranks have compared them
        self.common_generators: list[str] = []
        self.bucket_orders: dict[str, list[int]] = {}
        self.trained: set[str] = set()  # the objects whose parameters an optimizer has stepped
        self.first_step = 0  # of this attempt
        self.step_seconds = math.inf  # of the latest step
        self.is_in_optimizer = False
        self.has_lost_position = False
        self.obstacle = ""  # to any handover
        self._shard_files: ShardFiles | None = None

    def add(self, values: dict[str, Any]) -> dict[str, Kept]:
        """Returns those that are new."""
        added = {}
        for name, value in values.items():
            kept = kept_objects.wrap(name, value)
            if name not in self.objects:
                added[name] = kept
            elif kept.value is not self.objects[name].value:
                raise ValueError(f"ddpd.keep: another object is kept as {name}; choose a new name")
        self.objects = self.objects | added  # other threads may be iterating over it
        self.find_device()
        return added

    def find_device(self) -> None:
        device = kept_objects.device_of(self.objects.values())
        if device is not None and device != self.timeline.device:
            self.timeline.device = device
            self.generators.add_device(device)

    def shard_files(self) -> ShardFiles:
        """All ranks must first call it together, on the training thread."""
        self._shard_files = self._shard_files or ShardFiles()
        return self._shard_files

    def signatures(self) -> dict[str, str]:
        return {name: kept.signature() for name, kept in self.objects.items()}

    def why_foreign(self, signatures: dict[str, str]) -> str | None:
        """Says why a state with these signatures is not one of this script's objects."""
        own = self.signatures()
        if not own.keys() & signatures.keys():
            return f"it has {', '.join(signatures)}, but this script keeps {', '.join(own)}"
        for name in own.keys() & signatures.keys():
            if own[name] != signatures[name]:
                return f"its {name} ({signatures[name]}) does not match this script's ({own[name]})"
        return None

    def on_own_device(self) -> AbstractContextManager[Any]:
        """Makes the objects' device the current one, which the script need not have done."""
        device = self.timeline.device
        return nullcontext() if device is None else torch.get_device_module(device).device(device)

    def versions(self) -> Versions:
        """A library may move trained parameters to the CPU as it fails, which changes no value."""
        return {
            name: kept.version(with_addresses=name not in self.trained)
            for name, kept in self.objects.items()
        }

    def mark_as_trained(self, parameters: set[int]) -> None:
        """Takes their id()s."""
        self.trained = self.trained | {
            name
            for name, kept in self.objects.items()
            if not parameters.isdisjoint(map(id, kept.parameters()))
        }

    def layout_of(self, name: str) -> Layout:
        known = self.layouts.get(name) or replicas.known_layout(self.objects[name], self.world_size)
        return known or Layout.LOCAL

    def obstacle_to_handover(self) -> str:
        unique = [name for name in self.objects if self.layout_of(name) != Layout.REPLICATED]
        return f"no other rank has a copy of {' or '.join(unique)}" if unique else self.obstacle

    def first_non_finite(self, states: dict[str, Any]) -> str | None:
        for name, state in states.items():
            if parameter := self.objects[name].first_non_finite(state):
                return f"{name}'s parameter {parameter} is not finite"
        return None

    def snapshot_of(
        self, states: dict[str, Any], notes: list[Note], previous: Note | None
    ) -> Snapshot:
        return Snapshot(
            states,
            self.world_size,
            notes,
            previous,
            self.bucket_orders,
            self.common_generators,
            self.has_lost_position,
            ranks_step_together=not replicas.uses_join(),
            changed=[[] for _ in notes],
        )
