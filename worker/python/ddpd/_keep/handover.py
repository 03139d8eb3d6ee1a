"""Copies the kept objects to the node's memory when the attempt ends.

The daemon asks for that before it stops a worker, and a thread answers, since the script may hang
in a collective. A script that exits does it by itself.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from ddpd import _recorder
from ddpd._environment import job_variables
from ddpd._keep import snapshot
from ddpd._keep.memory import Header
from ddpd._keep.objects import KeptModule, KeptOptimizer
from ddpd._keep.timeline import Progress, Versions
from ddpd._protocol import Handover, Variable

if TYPE_CHECKING:
    from ddpd._keep.state import TrainingState

_LONGEST_WAIT = 10.0  # seconds, for a step that is under way
_TIME_TO_BE_STOPPED = 2.0


def recency_of(header: Header) -> tuple[int, int, bool, int]:
    return header["step"], header["attempt"], not header["is_mid_step"], header["boundary"]


class _Unfit(Exception):
    pass


class Donor:
    def __init__(self, state: TrainingState, on_started: Callable[[], None]) -> None:
        self.has_started = False
        # Whether the script has begun a backward pass, and may yet finish that step.
        self.is_in_step = False
        self._state = state
        self._on_started = on_started
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._done = threading.Event()
        _recorder.set_handover(Handover.OFFERED)
        # `threading` must not know this thread, or a script that joins all its threads would hang.
        _thread.start_new_thread(self._answer, ())
        atexit.register(self._hand_over_at_exit)

    def hold_script(self) -> None:
        """Called between two steps. Any further one would only be done again."""
        self.is_in_step = False
        self._done.wait()
        time.sleep(_TIME_TO_BE_STOPPED)

    def _answer(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        _recorder.await_handover()
        self._hand_over()

    def _hand_over_at_exit(self) -> None:
        if os.getpid() == self._pid:
            self.is_in_step = False
            self._hand_over()

    def _hand_over(self) -> None:
        with self._lock:
            if self._done.is_set():
                return
            self.has_started = True
            _recorder.set_handover(Handover.STARTED)
            try:
                self._on_started()
                if Variable.KEEP_HANDS_OVER in job_variables():
                    with self._own_stream():
                        self._copy_when_settled()
            except Exception as error:
                reason = str(error) if isinstance(error, _Unfit) else f"its copy failed: {error!r}"
                self._state.memory.write_refusal(self._state.attempt, reason)
            finally:
                _recorder.set_handover(Handover.DONE)
                self._done.set()

    @contextlib.contextmanager
    def _own_stream(self) -> Iterator[None]:
        """The script's stream may never get past a collective."""
        device = self._state.timeline.device
        if device is None:
            yield
            return
        module = torch.get_device_module(device)
        with self._state.on_own_device(), module.stream(module.Stream(device)):
            yield

    def _copy_when_settled(self) -> None:
        """A step that the other ranks have finished needs no peer any more, so it is waited for."""
        timeline = self._state.timeline
        give_up_at = time.monotonic() + 3 * _LONGEST_WAIT
        while time.monotonic() < give_up_at:
            deadline = time.monotonic() + min(0.05 + 2 * self._state.step_seconds, _LONGEST_WAIT)
            while time.monotonic() < deadline:
                if not self.is_in_step and not timeline.is_device_behind():
                    break
                timeline.progress()
                time.sleep(0.001)
            progress = timeline.progress()
            if progress.is_updating and (
                self._state.is_in_optimizer
                or timeline.is_device_behind()
                or timeline.progress() is not progress
            ):
                time.sleep(0.001)
                continue
            timeline.rewrite_notes()
            if self._copy(progress):
                return
        raise _Unfit("it kept changing")

    def _copy(self, progress: Progress) -> bool:
        """Returns False if the state has changed meanwhile."""
        state, memory = self._state, self._state.memory
        if not progress.notes or progress.notes[0].note.key.step == state.first_step:
            return True  # this attempt has added nothing to what it resumed from
        if obstacle := state.obstacle_to_handover():
            raise _Unfit(obstacle)
        if progress.is_updating:
            raise _Unfit("it was half updated")
        versions = state.versions()
        if state.timeline.is_device_behind():
            for name, version in progress.notes[-1].versions.items():
                if version.addresses != versions[name].addresses:
                    raise _Unfit(
                        f"{name} has replaced its tensors by ones that were never computed"
                    )
        taken = self._snapshot_of(
            progress, state.timeline.versions_before_next_update() or versions
        )
        header = taken.notes[-1].key._asdict() | {
            "is_mid_step": bool(taken.applied),
            "ranks_step_together": taken.ranks_step_together,
            "script": state.script,
            "signatures": state.signatures(),
        }
        with memory.locked():
            known = memory.header()
            if (
                known
                and known["attempt"] == state.attempt
                and recency_of(known) >= recency_of(header)
            ):
                return True
            area = memory.spare_area()
            try:
                header |= snapshot.write(taken, memory, area)
                if state.timeline.progress() is not progress or state.versions() != versions:
                    return False
                if bad := state.first_non_finite(taken.states):
                    raise _Unfit(bad)
                memory.commit(area, header)
                return True
            finally:
                memory.free(memory.spare_area())

    def _snapshot_of(self, progress: Progress, versions: Versions) -> snapshot.Snapshot:
        state = self._state
        states: dict[str, Any] = {}
        for name, kept in state.objects.items():
            if isinstance(kept, KeptOptimizer) and name in progress.host_states:
                states[name] = kept.state_with(progress.host_states[name])
            elif isinstance(kept, KeptModule) and name in state.trained:
                states[name] = kept.state_without_buffers()
            else:
                states[name] = kept.state()
        # If the outer loop has ended, an inner iteration must be repeated to set the variables.
        noted = [
            one for one in progress.notes if one.note.key.boundary == 0 or not one.note.ends_loop
        ]
        if progress.applied:
            noted = list(progress.notes)
        taken = state.snapshot_of(states, [one.note for one in noted], progress.previous)
        taken.applied = list(progress.applied)
        taken.changed = [
            [
                name
                for name, version in one.versions.items()
                if versions[name] != version and not (progress.applied and name in state.trained)
            ]
            for one in noted
        ]
        return taken
