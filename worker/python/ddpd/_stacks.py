"""Saves every thread's stack when the daemon has seen a stall.

A background thread writes them while it holds the GIL, which is safe whatever the script is doing.
If a native call never releases the GIL, faulthandler prints them to stderr instead. It reads the
stacks without a lock, which is safe only in that case.
"""

from __future__ import annotations

import _thread
import contextlib
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback

from ddpd import _meter
from ddpd._environment import job_variables
from ddpd._protocol import Variable

_path = job_variables().get(Variable.STACK_FILE, "")


def name_file_for(rank: int) -> None:
    global _path
    _path = _path and os.path.join(os.path.dirname(_path), f"rank-{rank}.stack")


def serve() -> None:
    """Call it once in a process."""
    if not _path:
        return
    number = signal.SIGRTMAX - 5
    if signal.getsignal(number) == signal.SIG_DFL:
        faulthandler.register(number, 2)
    else:
        number = 0
    # `threading` must not know this thread, or a script that joins all its threads would hang.
    with contextlib.suppress(RuntimeError):
        _thread.start_new_thread(_answer, (number,))


def _answer(fallback_signal: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    while True:
        _meter.await_stack_request(fallback_signal)
        _meter.take_stack_request()
        with contextlib.suppress(Exception):
            text = _stacks()
            os.makedirs(os.path.dirname(_path), exist_ok=True)
            with open(_path, "ab") as file:
                file.write(text.encode(errors="backslashreplace"))


def _stacks() -> str:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    parts = [f"Process {os.getpid()} at {time.strftime('%F %T %z')}\n"]
    for ident, frame in reversed(sys._current_frames().items()):
        if ident != _thread.get_ident():
            parts.append(f"\n{names.get(ident, ident)} (most recent call last):\n")
            parts += traceback.format_stack(frame)
    return "".join(parts) + "\n"
