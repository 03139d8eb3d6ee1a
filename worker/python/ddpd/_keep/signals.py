"""Holds back TERM, USR1 and USR2 until a checkpoint is saved, and then passes them on."""

from __future__ import annotations

import ctypes
import os
import signal
import threading
import time
from typing import Any

from ddpd._protocol import Variable

_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SPREAD = 3.0  # seconds by which one rank's TERM may follow another's


class HeldSignals:
    def __init__(self) -> None:
        self.held: list[int] = []  # replaced, and never changed, since a thread reads it
        self._is_holding = False
        self._previous: dict[int, Any] = {}
        self._pid = os.getpid()
        os.environ[Variable.KEEP_HOLDS_TERM] = "1"

    def start_holding(self) -> None:
        self._is_holding = threading.current_thread() is threading.main_thread()
        for number in _SIGNALS if self._is_holding else ():
            handler = signal.getsignal(number)
            if number not in self._previous and handler not in (None, signal.SIG_IGN):
                self._previous[number] = signal.signal(number, self._handle)

    def stop_holding(self) -> None:
        self._is_holding = False
        self.pass_on(self.held)

    def let_term_kill(self) -> None:
        """For any thread. A handler in Python would never run in a script that hangs."""
        self._is_holding = False
        is_ours = signal.getsignal(signal.SIGTERM) == self._handle
        if is_ours and self._previous[signal.SIGTERM] == signal.SIG_DFL:
            ctypes.CDLL(None).signal(signal.SIGTERM, None)

    def pass_on_term(self) -> None:
        """Waits for this rank's own TERM, so that the script's handler does not get two."""
        deadline = time.monotonic() + _SPREAD
        while signal.SIGTERM not in self.held and time.monotonic() < deadline:
            time.sleep(0.01)
        self.pass_on([signal.SIGTERM])

    def pass_on(self, numbers: list[int]) -> None:
        self.held = [number for number in self.held if number not in numbers]
        for number in numbers:
            previous = self._previous.get(number)
            if callable(previous):
                previous(number, None)
            elif number == signal.SIGTERM and previous is not None:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)

    def _handle(self, number: int, _frame: object) -> None:
        if not self._is_holding or os.getpid() != self._pid:
            self.pass_on([number])
        elif number not in self.held:
            self.held = [*self.held, number]


def shield_loader_worker() -> None:
    """Has a DataLoader's worker outlive a TERM for all of the job's processes.

    Its death would fail the script before that has reached the step to save. As ever, it exits on
    its parent's own TERM, and when the parent is gone.
    """
    parent = os.getppid()

    def wait() -> None:
        while os.getppid() == parent:
            sent = signal.sigtimedwait([signal.SIGTERM], 0.2)
            if sent and sent.si_pid == parent:
                break
        os._exit(0)

    signal.signal(signal.SIGTERM, lambda *_: None)  # for threads that it has already
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=wait, daemon=True).start()
