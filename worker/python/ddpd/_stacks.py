"""Answers the daemon's requests for the script's line, and for every thread's stack.

A background thread reads them while it holds the GIL, which is safe whatever the script is doing.
If a native call never releases the GIL, faulthandler prints the stacks to stderr instead. It reads
them without a lock, which is safe only in that case.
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
from collections.abc import Callable
from types import FrameType

from ddpd import _failures, _meter, _recorder, _threads
from ddpd._environment import job_variables
from ddpd._protocol import Milestone, Request, Variable

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_PYTHONS_OWN = (os.path.dirname(os.__file__) + os.sep, "<frozen ")

_path = job_variables().get(Variable.STACK_FILE, "")
_served_in = 0  # a process id
_fallback_signal = 0
_setups: list[Callable[[], object]] = []


def reread_variables() -> None:
    global _path
    _path = job_variables().get(Variable.STACK_FILE, "")


def name_file_for(rank: int) -> None:
    global _path
    _path = _path and os.path.join(os.path.dirname(_path), f"rank-{rank}.stack")


def serve_until_there_is_a_rank() -> None:
    """For a script that hangs before it makes a process group."""
    is_helper = "--multiprocessing-fork" in sys.orig_argv
    if not is_helper and not _recorder.has_milestone(Milestone.BECAME_RANK):
        serve()


def serve() -> None:
    global _served_in, _fallback_signal
    if not _path or _served_in == os.getpid():
        return
    _served_in = os.getpid()
    if signal.getsignal(signal.SIGRTMAX - 5) == signal.SIG_DFL:
        _fallback_signal = signal.SIGRTMAX - 5
        faulthandler.register(_fallback_signal, 2)
    # `threading` must not know this thread, or a script that joins all its threads would hang.
    with contextlib.suppress(RuntimeError):
        _thread.start_new_thread(_answer, ())


def set_up_thread(setup: Callable[[], object]) -> None:
    """Has the background thread call `setup` soon, and before it answers again."""
    _setups.append(setup)
    _meter.interrupt_await()


def _answer() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    while True:
        requests = _meter.await_request(_fallback_signal)
        while _setups:
            with contextlib.suppress(Exception):
                _setups.pop()()
        if requests:
            with contextlib.suppress(Exception):
                _answer_for_line()
        if requests & Request.STACKS:
            _meter.take_stack_request()
            with contextlib.suppress(Exception):
                _answer_for_stacks()


def _answer_for_line() -> None:
    thread = _threads.training_thread() or 0
    _recorder.set_exception(_failures.summary_of(_exception_of(thread)))
    frames = sys._current_frames()
    _recorder.answer_line(
        _line_of(frames.get(thread)),
        has_other_threads=len(frames) > 2,
        has_non_daemon_threads=any(
            not one.daemon and one.ident != thread for one in threading.enumerate()
        ),
    )


def _line_of(frame: FrameType | None) -> str:
    """Returns the innermost place in the user's code, or else in another library than torch."""
    places = [(one.f_code, number) for one, number in traceback.walk_stack(frame)] if frame else []
    torch_folder = f"{os.sep}torch{os.sep}"
    for skipped in (f"-packages{os.sep}", torch_folder):
        for code, number in places:
            file = code.co_filename
            is_pythons = file.startswith(_PYTHONS_OWN) and "-packages" not in file
            if not (is_pythons or file.startswith(_OWN_FOLDER) or skipped in file):
                return f"{os.path.basename(file)}:{number}"
    return ""


def _exception_of(thread: int) -> BaseException | None:
    """Returns the one that the thread is handling, or else the one that the script has died of."""
    handled = sys._current_exceptions().get(thread)
    error = handled[1] if isinstance(handled, tuple) else handled  # a tuple before Python 3.12
    if error is None and thread == threading.main_thread().ident:
        return getattr(sys, "last_value", None)
    return error


def _answer_for_stacks() -> None:
    # The daemon's copy has no source lines, since the hang may be in the server of those files.
    stacks = _describe_threads(with_source=False)
    _recorder.answer_stacks("".join(stack.replace("\f", "") + "\f" for stack in stacks))

    title = f"Process {os.getpid()} at {time.strftime('%F %T %z')}\n"
    text = "\n".join([title, *_describe_threads(with_source=True), ""])
    os.makedirs(os.path.dirname(_path), exist_ok=True)
    with open(_path, "ab") as file:
        file.write(text.encode(errors="backslashreplace"))


def _describe_threads(with_source: bool) -> list[str]:
    def describe(places: list[tuple[FrameType, int]]) -> str:
        return "".join(
            traceback.format_list(
                [
                    (one.f_code.co_filename, line, one.f_code.co_name, None if with_source else "")
                    for one, line in places
                    if not one.f_code.co_filename.startswith(_OWN_FOLDER)
                ]
            )
        )

    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = []
    for thread, frame in reversed(sys._current_frames().items()):
        if thread == _thread.get_ident():
            continue
        text = f"{names.get(thread, 'A thread')} (most recent call last):\n"
        text += describe(list(traceback.walk_stack(frame))[::-1])
        error = _exception_of(thread)
        if error is not None and _failures.is_failure(error):
            text += f"It is handling {_failures.summary_of(error)}, which was raised at:\n"
            text += describe(list(traceback.walk_tb(error.__traceback__)))
        stacks.append(text)
    return stacks
