"""Puts a rank back into the state of a Source, and works out what differs from an unbroken run.

Most of it happens twice: in keep(), and again when the loops have arrived at their positions, since
the script's code before that has run once more. Two cases also need a pass to be repeated, with its
optimizer steps skipped:

- The optimizer had stepped, but the pass had not ended, as when it waited to average the loss.
- The pass was its loop's last. The code after a loop often uses variables that only a pass sets.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import torch

from ddpd import _recorder
from ddpd._keep import replicas
from ddpd._keep.exchange import Exchange
from ddpd._keep.notes import BEFORE_BACKWARD, Note
from ddpd._keep.objects import Kept, KeptModule, SmallState
from ddpd._keep.random_state import RandomState
from ddpd._keep.snapshot import Snapshot
from ddpd._keep.sources import Source
from ddpd._keep.state import TrainingState

_NAMED_RANKS = 8


def report(state: TrainingState, source: Source, step: int, lost: list[str]) -> None:
    """The fields are those of Resume, in daemon/runs/recovery.hpp."""
    if state.rank != 0:
        return
    is_applied = bool(source.snapshot and source.snapshot.applied)
    if (redone := source.furthest_step - step - is_applied) > 0:
        lost.insert(0, f"{redone} finished step{'s' * (redone > 1)}, to be done again")
    elif source.snapshot is None:
        lost.insert(0, "any earlier steps")
    kind = "none" if source.snapshot is None else "checkpoint" if source.path else "memory"
    fields = {"attempt": state.attempt, "step": step, "source": kind, "path": source.path}
    _recorder.send_report({"event": "resumed", "lost": lost, "refused": source.refused} | fields)


class Resumption:
    def __init__(self, state: TrainingState, source: Source, taken: Snapshot) -> None:
        self._state, self._source, self._taken = state, source, taken
        self._own_losses: list[str] = []
        self._losses: list[str] = []  # the same on all ranks
        index = next(i for i, note in enumerate(taken.notes) if note.key.turn == source.turn)
        donors = taken.notes[index]
        self.note = self._own_version_of(donors)
        self._changed = taken.changed[index]
        self._skipped = list(taken.applied)
        self._later = source.own_notes.get(
            donors.key._replace(step=donors.key.step + 1, turn=BEFORE_BACKWARD)
        )
        self._versions: dict[str, int] = {}
        self.is_repeating_last_pass = bool(
            donors.ends_loop and taken.previous and not taken.applied
        )
        self.start = self.note
        if self.is_repeating_last_pass and taken.previous:
            self.start = taken.previous
        if source.path is None and any(key[:2] == donors.key[:2] for key in source.own_notes):
            state.notes.write_resumed([self.note, *filter(None, [self._later])])

    def load(self, objects: dict[str, Kept]) -> None:
        for name, kept in objects.items():
            if name in self._taken.states:
                kept.restore(self._taken.states[name], self.note.objects.get(name))
                self._versions[name] = kept.version()
            else:
                self._own_losses.append(f"{name}, which was not kept then")

    def arrive(self, exchange: Exchange, doubt: str | None) -> None:
        self._restore(self.start)
        taken, state = self._taken, self._state
        if not replicas.restore_bucket_orders(taken.bucket_orders):
            self._losses.append(
                "DDP's bucket order, so the first step's sums may round differently"
            )
        if taken.world_size != state.world_size:
            self._losses.append(
                f"the batches of {taken.world_size} ranks, as there are {state.world_size} now"
            )
        if taken.applied:
            self._losses.append(
                "the end of the next step, whose update had been applied. That pass runs again "
                "without optimizer.step(), so its loss is that of the updated weights"
            )
        if taken.has_lost_position:
            self._losses.append("the position of a loop that is not nested in the others")
        self._losses += [f"{name} as it was at the step's end" for name in self._changed]
        self._losses += filter(None, [doubt])
        lost = exchange.decide(self._own_losses, _merged) + self._losses
        report(state, self._source, self.note.key.step, lost)

    def skips_update(self, optimizer: str) -> bool:
        if optimizer in self._skipped:
            self._skipped.remove(optimizer)
            return True
        return self.is_repeating_last_pass

    def end_repeated_pass(self) -> None:
        self._restore(self.note)
        self.is_repeating_last_pass = False

    def finish(self) -> None:
        """Called before the first new note. What the broken pass had done is not done twice."""
        state = self._state
        for name in self._changed:
            if name in state.objects and not state.is_trained(name):
                state.objects[name].restore(self._taken.states[name], None)
        if self._taken.applied and self._later:
            for name, buffers in self._later.objects.items():
                if name in state.objects and state.is_trained(name):
                    state.objects[name].restore(None, buffers)

    def _restore(self, note: Note) -> None:
        for name, version in self._versions.items():
            kept = self._state.objects[name]
            large = self._taken.states[name] if kept.version() != version else None
            kept.restore(large, note.objects.get(name))
            self._versions[name] = kept.version()
        self._state.generators.set(note.random)

    def _own_version_of(self, donors: Note) -> Note:
        notes = self._source.own_notes
        early = notes.get(donors.key._replace(turn=BEFORE_BACKWARD))
        own = notes.get(donors.key) or (early if donors.key.turn == 0 else None)
        if own is None:
            own = self._for_new_rank(donors)
        elif own is early and (early.draws_after_backward or donors.draws_after_backward):
            self._own_losses.append("the random numbers drawn after the last backward pass")
        objects = {}
        for name, small in donors.objects.items():
            found = (note.objects.get(name) for note in (own, early) if note)
            mine = next((one for one in found if one and one.flats is not None), None)
            objects[name] = mine or small
            if mine is None and self._may_differ(name, small):
                self._own_losses.append(f"the rank's own part of {name}")
        return dataclasses.replace(own, key=donors.key, objects=objects, ends_loop=donors.ends_loop)

    def _for_new_rank(self, donors: Note) -> Note:
        """It gets the donor's random state only where all ranks had the same."""

        def common(random: RandomState | None) -> RandomState:
            return {k: v for k, v in (random or {}).items() if k in self._taken.common_generators}

        if self._taken.world_size >= self._state.world_size:
            self._own_losses.append("the random state")
        positions = [
            one._replace(start_random=common(one.start_random), item_random=common(one.item_random))
            for one in donors.positions
        ]
        return Note(donors.key, positions, common(donors.random), {})

    def _may_differ(self, name: str, donors: SmallState) -> bool:
        """Whether this rank's small state of an object may have been another than the donor's."""
        kept = self._state.objects.get(name)
        if isinstance(kept, KeptModule):
            is_overwritten = self._state.rank > 0 and replicas.gets_buffers_from_rank_0(kept)
            return bool(donors.flats) and not is_overwritten
        theirs = self._taken.previous
        ours = theirs and self._source.own_notes.get(theirs.key)
        return bool(
            theirs and ours and not _are_equal(theirs.objects.get(name), ours.objects.get(name))
        )


def _are_equal(one: SmallState | None, other: SmallState | None) -> bool:
    if one is None or other is None:
        return one is other
    pairs = zip(one.flats or (), other.flats or (), strict=False)
    return one.data == other.data and all(torch.equal(*pair) for pair in pairs)


def _merged(losses_by_rank: list[Any]) -> list[str]:
    ranks: dict[str, list[str]] = {}
    for rank, losses in enumerate(losses_by_rank):
        for loss in losses:
            ranks.setdefault(loss, []).append(str(rank))
    return [
        f"{loss}, on rank {', '.join(own[:_NAMED_RANKS])}"
        + (f" and {len(own) - _NAMED_RANKS} more" if len(own) > _NAMED_RANKS else "")
        for loss, own in ranks.items()
    ]
