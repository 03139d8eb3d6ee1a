"""Records when and why the script fails, so that the daemon can tell the culprit from its victims.

Exit times cannot tell that: a failing Python closes its connections well before it exits, so the
ranks that lose those connections can exit sooner. Nor can logs: "Connection refused" may be about a
data server.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from types import TracebackType
from typing import Any

from ddpd import _recorder, _remedies
from ddpd._patching import Function, wrap
from ddpd._protocol import ScriptState

_BACKENDS = ("gloo", "Gloo", "NCCL", "ddpd: ")  # one is in each message of a failed collective


def watch_uncaught_exceptions() -> None:
    previous = sys.excepthook

    def announce(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        note(error)
        previous(kind, error, trace)
        _remedies.print_remedy(error)

    sys.excepthook = announce


def watch_end_of_script() -> None:
    """Python calls threading._shutdown() after the last line, and there waits for other threads."""
    pid = os.getpid()

    def before(shutdown: Function) -> Function:
        def wrapper() -> Any:
            if os.getpid() == pid:
                _recorder.set_script_state(ScriptState.ENDED)
            return shutdown()

        return wrapper

    wrap(threading, "_shutdown", before)


def note(error: BaseException | None) -> None:
    """Says that the script is failing with this exception, unless it is a normal exit."""
    if not is_failure(error):
        return
    with contextlib.suppress(Exception):  # as from a class whose __str__ raises
        cause, depth = error, 0
        while cause is not None and depth < 100:
            if _is_from_c10d(cause):
                _recorder.note_communication_error(cause)
            cause, depth = cause.__cause__ or cause.__context__, depth + 1
    _recorder.note_failure()
    _recorder.set_exception(summary_of(error))


def is_failure(error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None and not isinstance(error, (StopIteration, GeneratorExit))


def summary_of(error: BaseException | None) -> str:
    """Returns a line such as "ValueError: a bad sample", or an empty one for no failure."""
    if error is None or not is_failure(error):
        return ""
    return traceback.format_exception_only(type(error), error)[0].partition("\n")[0]


def _is_from_c10d(error: BaseException) -> bool:
    if type(error).__name__.startswith("Dist") and type(error).__module__ == "torch.distributed":
        return True
    return isinstance(error, RuntimeError) and any(name in str(error) for name in _BACKENDS)
