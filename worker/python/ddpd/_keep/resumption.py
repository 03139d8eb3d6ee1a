"""Puts a rank back into the state of a Source, and works out what differs from an unbroken run.

Most of it happens twice: in keep(), and again when the loops have arrived at their positions, since
the script's code before that has run once more. Optimizers do not step until then. In two cases an
iteration is also repeated, with its optimizer steps skipped:

- The optimizer had stepped, but the iteration had not ended, as when it waited to average the loss.
- It was its loop's last. The code after a loop often uses variables that only an iteration sets.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from ddpd import _recorder
from ddpd._keep import replicas
from ddpd._keep.exchange import Exchange
from ddpd._keep.notes import BEFORE_BACKWARD, Note, Position
from ddpd._keep.objects import Kept, KeptModule, KeptOptimizer, SmallState, Version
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
        index = next(
            i for i, note in enumerate(taken.notes) if note.key.boundary == source.boundary
        )
        donor_note = taken.notes[index]
        self.note = self._own_version_of(donor_note)
        self._changed = taken.changed[index]
        self._skipped = list(taken.applied)
        self._next_early_note = source.own_notes.get(
            donor_note.key._replace(step=donor_note.key.step + 1, boundary=BEFORE_BACKWARD)
        )
        self._versions: dict[str, Version] = {}
        self._as_loaded: dict[str, SmallState] = {}  # of the objects that may be counters
        self._has_arrived = False
        self.is_repeating_last_iteration = bool(
            donor_note.ends_loop and taken.previous and not taken.applied
        )
        self.start = self.note
        own_previous = taken.previous and source.own_notes.get(taken.previous.key)
        if self.is_repeating_last_iteration and taken.previous:
            positions = (own_previous or taken.previous).positions
            self.start = dataclasses.replace(taken.previous, positions=positions)
        if source.path is None and any(key[:2] == donor_note.key[:2] for key in source.own_notes):
            state.notes.write_resumed(
                [self.note, *filter(None, [self._next_early_note, own_previous])]
            )

    def load(self, objects: dict[str, Kept]) -> None:
        for name, kept in objects.items():
            if name in self._taken.states:
                self._set(name, self._taken.states[name], self.note.objects.get(name))
                if type(kept) is Kept and not isinstance(kept.value, LRScheduler):
                    self._as_loaded[name] = kept.small_state()
            else:
                self._own_losses.append(f"{name}, which was not kept then")

    def arrive(self, exchange: Exchange, losses: list[str], has_skipped_loops: bool) -> None:
        if has_skipped_loops:
            self._losses += [
                f"perhaps the position in the loops, if {name} decides it: the code between the "
                "skipped loops has changed that. Give the outer loop to ddpd.resume() too"
                for name in self._advanced_counters()
            ]
        self._restore(self.start)
        self._has_arrived = True
        taken, state = self._taken, self._state
        if not replicas.restore_bucket_orders(taken.bucket_orders):
            self._losses.append(
                "DDP's bucket order, so the first step's sums may round differently"
            )
        if taken.world_size != state.world_size:
            self._losses.append(
                f"the global batch size, since the world size was {taken.world_size} and is "
                f"{state.world_size} now"
            )
        if taken.applied:
            self._losses.append(
                "the end of the next step, whose update had been applied. That iteration runs "
                "again without optimizer.step(), so its loss is that of the updated weights"
            )
            self._losses += [
                f"perhaps an update of {name} in that iteration"
                for name, kept in state.objects.items()
                if name not in self._changed and self._is_updated_by_script(kept)
            ]
        if not taken.ranks_step_together:
            self._losses.append("each rank's own position, since they differ under DDP's join()")
        if taken.has_lost_position:
            self._losses.append("the position of a loop that is not nested in the others")
        self._losses += [
            f"exactness of {name}, which the script had changed after the step and may change again"
            for name in self._changed
        ]
        self._losses += losses
        lost = exchange.decide(self._own_losses, _merged) + self._losses
        report(state, self._source, self.note.key.step, lost)

    def skips_update(self, optimizer: str) -> bool:
        if not self._has_arrived:
            return True
        if optimizer in self._skipped:
            self._skipped.remove(optimizer)
            return True
        return self.is_repeating_last_iteration

    def end_repeated_iteration(self) -> None:
        self._restore(self.note)
        self.is_repeating_last_iteration = False

    def finish(self) -> None:
        """Called before the first new note. It undoes what an iteration has done a second time."""
        state = self._state
        for name in self._changed:
            if name in state.objects and name not in state.trained:
                self._set(name, self._taken.states[name], None)
        if self._taken.applied and self._next_early_note:
            for name, buffers in self._next_early_note.objects.items():
                if name in state.trained:
                    self._set(name, None, buffers)

    def _restore(self, note: Note) -> None:
        for name, version in self._versions.items():
            has_changed = self._state.objects[name].version(with_addresses=True) != version
            # A write through .data leaves no trace, and an average may have had one again.
            has_changed |= self._has_arrived and self._is_updated_by_script(
                self._state.objects[name]
            )
            self._set(
                name, self._taken.states[name] if has_changed else None, note.objects.get(name)
            )
        self._state.generators.set(note.random)

    def _set(self, name: str, large: Any | None, small: SmallState | None) -> None:
        kept = self._state.objects[name]
        with self._state.on_own_device():
            kept.restore(large, small)
        self._versions[name] = kept.version(with_addresses=True)

    def _advanced_counters(self) -> list[str]:
        """Returns the script's own objects that have changed since they were restored."""
        return [
            name
            for name, loaded in self._as_loaded.items()
            if not _are_equal(self._state.objects[name].small_state(), loaded)
        ]

    def _is_updated_by_script(self, kept: Kept) -> bool:
        """Whether it has large state that no kept optimizer updates, as an average of weights."""
        optimizers = (x for x in self._state.objects.values() if isinstance(x, KeptOptimizer))
        optimized = {id(parameter) for one in optimizers for parameter in one.parameters()}
        is_optimized = not optimized.isdisjoint(map(id, kept.parameters()))
        return not is_optimized and bool(kept.large_tensors())

    def _own_version_of(self, donor_note: Note) -> Note:
        notes = self._source.own_notes
        early = notes.get(donor_note.key._replace(boundary=BEFORE_BACKWARD))
        own = notes.get(donor_note.key) or (early if donor_note.key.boundary == 0 else None)
        if own is None:
            own = self._for_new_rank(donor_note)
        elif own is early and (early.draws_after_backward or donor_note.draws_after_backward):
            self._own_losses.append("the random numbers drawn after the last backward pass")
        if own is early or not self._taken.ranks_step_together:
            own = dataclasses.replace(
                own, positions=_at_counts_of(donor_note.positions, own.positions)
            )
        objects = {}
        for name, small in donor_note.objects.items():
            found = (note.objects.get(name) for note in (own, early) if note)
            mine = next((one for one in found if one and one.flats is not None), None)
            objects[name] = mine or small
            if mine is None and self._may_differ(name, small):
                self._own_losses.append(
                    f"what differs between the ranks in {name}, such as running statistics"
                )
        return dataclasses.replace(
            own, key=donor_note.key, objects=objects, ends_loop=donor_note.ends_loop
        )

    def _for_new_rank(self, donor_note: Note) -> Note:
        """It gets the donor's random state only where all ranks had the same."""

        def common(random: RandomState | None) -> RandomState:
            return {k: v for k, v in (random or {}).items() if k in self._taken.common_generators}

        if self._taken.world_size >= self._state.world_size:
            self._own_losses.append("the random state")
        positions = [
            one._replace(start_random=common(one.start_random), item_random=common(one.item_random))
            for one in donor_note.positions
        ]
        return Note(donor_note.key, positions, common(donor_note.random), {})

    def _may_differ(self, name: str, of_donor: SmallState) -> bool:
        """Whether this rank's small state of an object may have been another than the donor's."""
        kept = self._state.objects.get(name)
        if isinstance(kept, KeptModule):
            is_overwritten = self._state.rank > 0 and replicas.gets_buffers_from_rank_0(kept)
            return bool(of_donor.flats) and not is_overwritten
        theirs = self._taken.previous
        ours = theirs and self._source.own_notes.get(theirs.key)
        return bool(
            theirs and ours and not _are_equal(theirs.objects.get(name), ours.objects.get(name))
        )


def _at_counts_of(of_donor: list[Position], own: list[Position]) -> list[Position]:
    """The step may have ended in another loop than its backward pass, as after a `break`."""
    return [
        own[depth]._replace(count=theirs.count)
        if depth < len(own)
        else theirs._replace(start_random={}, item_random=None)
        for depth, theirs in enumerate(of_donor)
    ]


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
