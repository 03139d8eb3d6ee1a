"""Writes the kept state to a checkpoint, and reads it back. All ranks take part in both."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import torch

from ddpd import _guard
from ddpd._keep import checkpoint_folder, replicas, shards, tensors
from ddpd._keep.checkpoint_folder import MANIFEST, CheckpointFolder, Manifest, Refused
from ddpd._keep.exchange import Exchange
from ddpd._keep.notes import Key, Note
from ddpd._keep.replicas import Layout
from ddpd._keep.snapshot import Snapshot
from ddpd._keep.state import TrainingState
from ddpd._protocol import Variable

_REPLICATED = "state.pt"
_RESUME = "resume.pt"


def _file_of(rank: int) -> str:
    return f"rank-{rank}.pt"


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensors.local_part(tensor).to("cpu", copy=True)
    return tensors.with_local_part(tensor, copy) if tensors.is_dtensor(tensor) else copy


def _on_own_device(tensor: Any) -> Any:
    if not tensors.is_dtensor(tensor):
        return tensor
    part = tensors.local_part(tensor).to(tensor.device_mesh.device_type)
    return tensors.with_local_part(tensor, part)


class Staged:
    """A copy of this rank's part on the host, which a thread writes while training goes on."""

    def __init__(self, state: TrainingState) -> None:
        self._state = state
        progress = state.timeline.wait_for_device()
        note = progress.notes[0].note
        self.step = note.key.step
        self._snapshot = state.snapshot_of({}, [note], progress.previous)
        self._layouts = {name: state.layout_of(name) for name in state.objects}
        self._signatures = state.signatures()
        self._states = {
            name: tensors.map_tensors(kept.state(), _on_host)
            for name, kept in state.objects.items()
            if state.rank == 0 or self._layouts[name] != Layout.REPLICATED
        }
        self._digests = {
            name: replicas.digest_of(kept.parameters())
            for name, kept in state.objects.items()
            if self._layouts[name] == Layout.REPLICATED
            and state.world_size > 1
            and _guard.is_on(Variable.NO_REPLICA_CHECK)
            and replicas.must_match_on_all_ranks(kept, state.world_size)
        }

    def write(self, folder: CheckpointFolder, exchange: Exchange) -> str | None:
        """Returns why there is no checkpoint; None if there is."""
        path = folder.path_for(self.step)

        def check(ranks: list[Any]) -> str | None:
            differing = (
                x for x in self._digests if any(own[x] != self._digests[x] for _, own in ranks)
            )
            if name := next(differing, None):
                return f"the replicas of {name} differ"
            if problem := next(filter(None, (problem for problem, _ in ranks)), None):
                return str(problem)
            folder.make_room_for(path)
            return None

        if problem := exchange.decide(
            [self._state.first_non_finite(self._states), self._digests], check
        ):
            return str(problem)
        try:
            written: object = self._write_files(path)
        except (OSError, RuntimeError) as error:
            # When the disk is full, torch.save() goes on to fail in closing its archive.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            written = f"rank {exchange.rank} cannot write it: {str(cause).splitlines()[0]}"
        problem, outdated = exchange.decide(written, lambda ranks: self._commit(folder, ranks))
        if self._state.worker == 0:
            folder.remove(outdated)
        return problem  # type: ignore[no-any-return]

    def _write_files(self, path: Path) -> dict[str, list[int]]:
        state, pieces = self._state, dict[str, Any]()
        by_layout: dict[Layout, dict[str, Any]] = {layout: {} for layout in Layout}
        for name, value in self._states.items():
            layout = self._layouts[name]
            is_sharded = layout == Layout.SHARDED
            by_layout[layout][name] = shards.take_out(name, value, pieces) if is_sharded else value
        files = state.shard_files().save(pieces, path) if by_layout[Layout.SHARDED] else []
        notes = [x.encode() for x in (*self._snapshot.notes, self._snapshot.previous) if x]
        contents: dict[str, object] = {
            _file_of(state.rank): {"notes": notes, "states": by_layout[Layout.LOCAL]}
        }
        if state.rank == 0:
            contents[_REPLICATED] = by_layout[Layout.REPLICATED]
            contents[_RESUME] = self._snapshot.as_dict() | {"states": by_layout[Layout.SHARDED]}
        path.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with (path / name).open("wb") as file:
                torch.save(content, file)
            checkpoint_folder.flush(path / name)
            files.append(path / name)
        return {os.path.relpath(x, path): checkpoint_folder.describe_file(x) for x in files}

    def _commit(self, folder: CheckpointFolder, ranks: list[Any]) -> tuple[str | None, list[str]]:
        path = folder.path_for(self.step)
        if problem := next((one for one in ranks if isinstance(one, str)), None):
            return problem, [path.name]
        manifest = {
            "step": self.step,
            "world_size": len(ranks),
            "objects": self._signatures,
            "layouts": {name: layout.name.lower() for name, layout in self._layouts.items()},
            "files": {name: entry for files in ranks for name, entry in files.items()},
        }
        try:
            folder.commit(path, manifest)
            return None, folder.outdated_by(self.step)
        except OSError as error:
            return f"cannot write its {MANIFEST}: {error}", [path.name]


@dataclasses.dataclass
class Found:
    """A checkpoint whose files have been verified."""

    path: Path
    manifest: Manifest
    state: TrainingState
    has_own_file: bool

    def replicated(self) -> Snapshot:
        """Reads what rank 0 sends to the others."""
        taken = Snapshot.from_dict(self._read(_RESUME))
        taken.states |= self._read(_REPLICATED)
        return taken

    def complete(self, taken: Snapshot) -> dict[Key, Note]:
        """Adds this rank's own objects and shards, and returns its notes."""
        pieces: dict[str, Any] = {}
        for name, layout in self.manifest["layouts"].items():
            if layout == "sharded" and name in self.state.objects:
                value = taken.states[name]
                taken.states[name] = shards.put_back(self.state.objects[name], value, pieces)
            elif layout == "sharded":
                del taken.states[name]
        if pieces:
            self.state.shard_files().load(pieces, self.path)
        if not self.has_own_file:
            return {}
        own = self._read(_file_of(self.state.rank))
        taken.states |= tensors.map_tensors(own["states"], _on_own_device)
        return {note.key: note for note in map(Note.decode, own["notes"])}

    def _read(self, name: str) -> Any:
        return torch.load(self.path / name, map_location="cpu", weights_only=False, mmap=True)


def load(
    folder: CheckpointFolder,
    newer_than: int,
    state: TrainingState,
    exchange: Exchange,
    refused: list[str],
) -> Found | None:
    """Finds the newest checkpoint that is whole and this job's, and lists those that are not."""
    candidates = (
        [x for step, x in folder.newest_first() if step > newer_than] if state.rank == 0 else []
    )

    def refuse(name: str, reason: object) -> None:
        folder.refused.add(name)
        refused.append(f"checkpoint {folder.path / name}: {reason}")

    def next_candidate() -> object:
        while candidates:
            name = candidates.pop(0)
            try:
                manifest = folder.read_manifest(name)
                _require_fit(manifest, state)
                return name, manifest
            except Refused as reason:
                refuse(name, reason)
        return None

    while candidate := exchange.broadcast(next_candidate):
        name, manifest = candidate
        found, problem = None, None
        try:
            found = _verify_own_share(folder.path / Path(name).name, manifest, state)
        except Refused as reason:
            problem = str(reason)
        if not (problem := exchange.decide(problem, lambda ranks: next(filter(None, ranks), None))):
            return found
        refuse(name, problem)
    return None


def _require_fit(manifest: Manifest, state: TrainingState) -> None:
    if reason := state.why_foreign(manifest["objects"]):
        raise Refused(reason)
    for name, layout in manifest["layouts"].items():
        if layout == "local" and manifest["world_size"] != state.world_size:
            raise Refused(
                f"each of its {manifest['world_size']} ranks has its own {name}, and the job now "
                f"has {state.world_size}"
            )


def _verify_own_share(path: Path, manifest: Manifest, state: TrainingState) -> Found:
    """A node that does not share rank 0's disk may lack a rank's file, if that has only notes."""
    own = _file_of(state.rank)
    is_needed = "local" in manifest["layouts"].values() or (path / MANIFEST).exists()
    has_own_file = state.rank < manifest["world_size"] and (is_needed or (path / own).exists())
    of_shards = sorted(name for name in manifest["files"] if name.startswith(shards.FOLDER))
    names = of_shards[state.rank :: state.world_size] + [own] * has_own_file
    checkpoint_folder.verify(path, manifest, names + [_REPLICATED, _RESUME] * (state.rank == 0))
    return Found(path, manifest, state, has_own_file)
