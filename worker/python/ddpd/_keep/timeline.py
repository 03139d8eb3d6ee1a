"""Knows what the large state is at any moment: that of which note, and with which updates since.

A host runs ahead of its device. If a collective hangs, the host may enqueue whole steps that the
device never runs. So each note and update is marked with an event, and counts once that is reached.
"""

from __future__ import annotations

import collections
import threading
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ddpd._keep.notes import BEFORE_BACKWARD, Note, NoteStore
from ddpd._keep.objects import HostState, Version

Versions = dict[str, Version]  # by object

_MAX_NOTES_AHEAD = 8  # that a handover writes again


class Noted(NamedTuple):
    note: Note
    versions: Versions


class UpdateBegins(NamedTuple):
    versions: Versions


class UpdateEnds(NamedTuple):
    optimizer: str  # empty if it is not kept
    host_state: HostState | None


Mark = Noted | UpdateBegins | UpdateEnds


class Progress(NamedTuple):
    notes: tuple[Noted, ...] = ()  # the latest step's, and the latest from an outer loop since
    previous: Note | None = None
    applied: tuple[str, ...] = ()  # optimizers that have stepped since
    is_updating: bool = False
    host_states: Mapping[str, HostState] = types.MappingProxyType({})

    def after(self, mark: Mark) -> Progress:
        notes, previous, applied, hosts = self.notes, self.previous, self.applied, self.host_states
        if isinstance(mark, UpdateBegins):
            return Progress(notes, previous, applied, True, hosts)
        if isinstance(mark, UpdateEnds):
            if mark.host_state is not None:
                hosts = {**hosts, mark.optimizer: mark.host_state}
            return Progress(notes, previous, (*applied, mark.optimizer), False, hosts)
        if mark.note.key.boundary == BEFORE_BACKWARD:
            return self
        if mark.note.key.boundary > 0:
            return Progress((notes[0], mark), previous, (), False, hosts)
        return Progress((mark,), notes[-1].note if notes else None, (), False, hosts)


class Timeline:
    def __init__(self, store: NoteStore) -> None:
        self.device: torch.device | None = None
        self._store = store
        self._lock = threading.Lock()
        self._progress = Progress()
        self._pending = collections.deque[tuple[Mark, Any]]()  # each with its event

    def add(self, mark: Mark) -> None:
        event = None
        if self.device is not None:
            if isinstance(mark, Noted):
                mark.note.start_copy_to_host()
            module = torch.get_device_module(self.device)
            event = module.Event()
            event.record(module.current_stream(self.device))
        with self._lock:
            if isinstance(mark, Noted):
                self._store.write(mark.note)
            self._pending.append((mark, event))
        self.progress()

    def progress(self) -> Progress:
        """Returns the same object for as long as the device reaches no further mark."""
        with self._lock:
            while self._pending:
                mark, event = self._pending[0]
                if event is not None and not event.query():
                    break
                self._pending.popleft()
                if isinstance(mark, Noted) and not mark.note.is_reached:
                    mark.note.is_reached = True
                    self._store.write(mark.note)
                self._progress = self._progress.after(mark)
            return self._progress

    def wait_for_device(self) -> Progress:
        if self._pending and (event := self._pending[-1][1]) is not None:
            event.synchronize()
        return self.progress()

    def is_device_behind(self) -> bool:
        self.progress()
        return bool(self._pending)

    def versions_before_next_update(self) -> Versions | None:
        """Returns None unless the host has begun an update that the device has not."""
        with self._lock:
            marks = (mark for mark, _ in self._pending)
            return next((mark.versions for mark in marks if isinstance(mark, UpdateBegins)), None)

    def rewrite_notes(self) -> None:
        """Writes the notes around the device's position again: later ones displace them."""
        with self._lock:
            if not self._pending:
                return
            ahead = [mark.note for mark, _ in self._pending if isinstance(mark, Noted)]
            for note in [one.note for one in self._progress.notes] + ahead[:_MAX_NOTES_AHEAD]:
                self._store.write(note)
