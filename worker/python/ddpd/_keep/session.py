"""Connects the parts of ddpd.keep() in one rank.

A step ends at the first boundary between two iterations of a loop after an optimizer has stepped.
There each rank writes a note of its small state to memory that the daemon holds. Nothing large is
copied.

When the attempt ends, a survivor's weights are still those of its last note, because the next
update needs the rank that has failed. So it hands them over, as a snapshot in the same memory. The
next attempt takes the newest snapshot or checkpoint, and each rank adds its own note.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

from ddpd import _data_loader, _rank, _recorder
from ddpd._environment import job_variables
from ddpd._keep import replicas, resumption, sources
from ddpd._keep.checkpoint_folder import CheckpointFolder
from ddpd._keep.exchange import Cancelled, Exchange
from ddpd._keep.handover import Donor
from ddpd._keep.loops import Loops
from ddpd._keep.notes import BEFORE_BACKWARD, Key, Note
from ddpd._keep.objects import KeptModule
from ddpd._keep.random_state import RandomState
from ddpd._keep.replicas import Layout
from ddpd._keep.saver import Saver
from ddpd._keep.state import FAILED, TrainingState
from ddpd._keep.timeline import Noted
from ddpd._keep.updates import UpdateWatch
from ddpd._protocol import Variable


class Session:
    def __init__(self, objects: dict[str, Any]) -> None:
        self._donor: Donor | None = None
        self._exchange = Exchange(
            "session", lambda: bool(self._donor and self._donor.has_started), warns=True
        )
        if self._exchange.size < int(os.environ.get("WORLD_SIZE", "1")):
            raise RuntimeError("ddpd.keep: call it after init_process_group()")
        _rank.start()
        state = self._state = TrainingState(self._exchange.rank, self._exchange.size)
        self.loops = Loops(state.generators, self)
        self._key = Key(state.attempt, 0, 0)  # of the latest note
        self._step_depth = 0  # of the loop that ended the latest step
        self._stepped_at: float | None = None
        self._new_note: Note | None = None  # until its loop has tried to fetch the next item
        self._early_random: RandomState | None = None
        self._draws_after_backward = False
        self._is_on = True
        self._resumption: resumption.Resumption | None = None
        self._saver: Saver | None = None

        state.add(objects)
        variables = job_variables()
        folder = None
        if path := variables.get(Variable.KEEP_DIR):
            folder = CheckpointFolder(path, variables[Variable.KEEP_JOB], state.signatures())
        with state.on_own_device():
            self._restore(sources.find(state, self._exchange, folder))
        if folder:
            self._saver = Saver(state, folder)
        _data_loader.loader_listener = state.generators.add_loader
        self._updates = UpdateWatch(state, self._note_before_backward, self._skips_update)
        self._donor = Donor(state, self._saver.cancel if self._saver else lambda: None)

    def add(self, objects: dict[str, Any]) -> None:
        added = self._state.add(objects)
        if self._resumption:
            self._resumption.load(added)

    def _restore(self, source: sources.Source) -> None:
        state = self._state
        if source.snapshot is None:
            if state.attempt > 0 or source.refused:
                resumption.report(state, source, 0, [])
            return
        resumed = self._resumption = resumption.Resumption(state, source, source.snapshot)
        resumed.load(state.objects)
        state.first_step = resumed.note.key.step
        self._key = Key(state.attempt, state.first_step, 0)
        self.loops.go_to(resumed.start.positions, source.snapshot.world_size, state.world_size)

    # What the Loops call

    def is_kept(self, items: object) -> bool:
        return any(kept.value is items for kept in self._state.objects.values())

    def on_loops_entered(self) -> None:
        self._state.find_device()
        if self._saver and self._is_on:
            self._saver.signals.start_holding()

    def on_arrival(self, losses: list[str], has_skipped_loops: bool) -> None:
        self._updates.is_on = True
        self._step_depth = self.loops.depth() + 1
        if self._resumption:
            with contextlib.suppress(Cancelled):
                self._resumption.arrive(self._exchange, losses, has_skipped_loops)
        with self._guarded():
            self._note(self._key)
        self._new_note = None

    def on_boundary(self, had_inner_loop: bool) -> bool:
        updates, resumed = self._updates, self._resumption
        is_step = updates.has_updated or not (updates.sees_updates() or had_inner_loop)
        if resumed and resumed.is_repeating_last_iteration:
            if is_step:
                self._end_repeated_iteration(resumed)
            return is_step
        is_outer = self.loops.depth() < self._step_depth and not updates.has_gradients
        if self._is_on and (is_step or is_outer):
            if resumed:
                resumed.finish()
                self._resumption = None
            with self._guarded():
                if is_step:
                    self._end_step()
                else:
                    self._note(self._key._replace(boundary=self._key.boundary + 1))
        return False

    def on_fetched(self, has_item: bool) -> None:
        note, self._new_note = self._new_note, None
        resumed = self._resumption
        is_inner_loop = resumed and self.loops.depth() > len(resumed.note.positions)
        if resumed and resumed.is_repeating_last_iteration and not has_item and not is_inner_loop:
            self._end_repeated_iteration(resumed)
        if note:
            note.ends_loop = not has_item
        if note and self._donor:
            self._donor.is_in_step = False
        self._hold_for_handover()
        is_new_step = note and note.key.boundary == 0 and note.key.step > self._state.first_step
        if self._is_on and self._saver and is_new_step:
            self._saver.on_step(self._key.step)

    def on_loops_left(self) -> None:
        if self._donor:
            self._donor.is_in_step = False
        if self._saver:
            self._saver.wait_for_write()
            self._saver.signals.stop_holding()

    def _hold_for_handover(self) -> None:
        if self._is_on and self._donor and self._donor.has_started:
            self._donor.hold_script()
            self._turn_off()

    # Notes

    def _end_repeated_iteration(self, resumed: resumption.Resumption) -> None:
        resumed.end_repeated_iteration()
        self._updates.on_step()
        self._step_depth = self.loops.depth()

    def _end_step(self) -> None:
        state, now = self._state, time.monotonic()
        self._updates.on_step()
        self._step_depth = self.loops.depth()
        note = self._note(Key(state.attempt, self._key.step + 1, 0))
        if self._stepped_at is not None:
            state.step_seconds = now - self._stepped_at
        self._stepped_at = now
        if len(state.layouts) < len(state.objects):
            state.bucket_orders = replicas.bucket_orders()
            with contextlib.suppress(Cancelled):
                self._compare_ranks(note.random)
            self._stepped_at = time.monotonic()

    def _compare_ranks(self, random: RandomState) -> None:
        state = self._state
        state.layouts, state.common_generators = replicas.compare(
            state.objects, random, self._exchange
        )
        if state.worker == 0:  # all ranks have loaded what was staged there
            with state.memory.locked():
                state.memory.free(state.memory.spare_area())
        if self._saver and Layout.SHARDED in state.layouts.values():
            state.shard_files()
        if not self._saver and state.rank == 0 and (obstacle := state.obstacle_to_handover()):
            _recorder.warn_once(
                f"a restart would lose the kept state, since {obstacle}; set keep.dir"
            )

    def _note(self, key: Key) -> Note:
        state = self._state
        random = state.generators.get()
        if key.boundary == 0 and self._early_random is not None:
            self._draws_after_backward = random != self._early_random
        objects = {name: kept.small_state() for name, kept in state.objects.items()}
        note = Note(key, self.loops.positions(), random, objects, False, self._draws_after_backward)
        state.has_lost_position = self.loops.has_lost_position
        state.timeline.add(Noted(note, state.versions()))
        self._key, self._new_note, self._early_random = key, note, None
        return note

    def _note_before_backward(self) -> None:
        if not self.loops.depth() or (
            self._resumption and self._resumption.is_repeating_last_iteration
        ):
            return
        state = self._state
        if self._donor:
            self._donor.is_in_step = True
        if not self._updates.has_updated:
            self._hold_for_handover()
        with self._guarded():
            self._early_random = state.generators.get()
            modules = (
                (x, kept) for x, kept in state.objects.items() if isinstance(kept, KeptModule)
            )
            note = Note(
                Key(state.attempt, self._key.step + 1, BEFORE_BACKWARD),
                self.loops.positions(after_this_iteration=True),
                self._early_random,
                {name: kept.small_state() for name, kept in modules},
                draws_after_backward=self._draws_after_backward,
            )
            state.timeline.add(Noted(note, {}))

    def _skips_update(self, optimizer: str) -> bool:
        return self._resumption is not None and self._resumption.skips_update(optimizer)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Training goes on if a note cannot be made."""
        try:
            yield
        except Exception as error:
            self._state.obstacle = f"{FAILED}: {error!r}"
            with contextlib.suppress(OSError):
                self._state.memory.write_refusal(self._state.attempt, self._state.obstacle)
            self._exchange.give_up()
            _recorder.warn_once(f"ddpd.keep() keeps nothing more in this attempt: {error!r}")
            self._turn_off()

    def _turn_off(self) -> None:
        self._is_on = self._updates.is_on = False
        self._new_note = None
        if self._saver:
            self._saver.cancel()
            self._saver.signals.stop_holding()
