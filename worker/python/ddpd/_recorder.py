"""Bindings to the recorder's C ABI (metrics/record/abi.h), for any Python and any torch."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_size_t, c_uint32, c_void_p

from ddpd._environment import LIBRARY_FOLDER

# PyDLL keeps the GIL, which costs less than giving it up for a call that never blocks.
_library = ctypes.PyDLL(os.path.join(LIBRARY_FOLDER, "libddpd_record.so"))
_library.ddpd_record_start.argtypes = [c_char_p, c_size_t] * 3
_library.ddpd_record_end.argtypes = [c_char_p, c_size_t] * 2
_library.ddpd_note_milestone.argtypes = [c_uint32]
_library.ddpd_series_open.argtypes = [c_uint32, c_void_p, c_size_t]
_library.ddpd_series_open.restype = c_void_p
_library.ddpd_gauge_set.argtypes = [c_void_p, c_double]
job_world_size: Callable[[], int] = _library.ddpd_job_world_size
become_spawned_rank: Callable[[int], None] = _library.ddpd_become_spawned_rank
set_script_state: Callable[[int], None] = _library.ddpd_set_script_state
has_milestone: Callable[[int], int] = _library.ddpd_has_milestone
set_handover: Callable[[int], None] = _library.ddpd_set_handover
_start = _library.ddpd_record_start
_end = _library.ddpd_record_end
_attached = bool(_library.ddpd_attached())
_on_device: dict[tuple[bytes, bytes], Callable[[bytes, bytes], None]] = {}
_warned: set[str] = set()


def _encode(value: object) -> bytes:
    return str(value).encode(errors="backslashreplace")


def record_start(type: str, key: object, name: str, *, device: bool = False) -> None:
    """Opens a span, which becomes one observation of ddpd_span_duration_seconds{type, name}.

    Many may be open under different keys, which are compared as text. Misuse is counted and
    logged, never raised. Without a daemon it does nothing.

    With `device`, once a model is on a GPU, the span is timed on the current stream: it starts and
    ends when the GPU reaches the two calls.
    """
    if _attached:
        kind, tag, label = _encode(type), _encode(key), _encode(name)
        if device:
            from ddpd import _meter  # only here, so that `import ddpd` loads one library

            if _meter.device_span_start(kind, tag, label):
                _on_device[kind, tag] = _meter.device_span_end
                return
        _start(kind, len(kind), tag, len(tag), label, len(label))


def record_end(type: str, key: object) -> None:
    """Ends the span that is open under `type` and `key`, from any thread."""
    if _attached:
        kind, tag = _encode(type), _encode(key)
        if _on_device and (end := _on_device.pop((kind, tag), None)):
            end(kind, tag)
        else:
            _end(kind, len(kind), tag, len(tag))


def set_gauge(family: int, value: float, *labels: str) -> None:
    """Takes a _protocol.Family, and a value for each of its labels."""
    values = (c_char_p * len(labels))(*map(_encode, labels))
    _library.ddpd_gauge_set(_library.ddpd_series_open(family, values, len(labels)), value)


def note_milestone(milestone: int) -> None:
    """Tells the daemon that this worker has reached a _protocol.Milestone."""
    _library.ddpd_note_milestone(milestone)


def note_failure() -> None:
    _library.ddpd_note_failure()


def note_communication_error(error: BaseException) -> bool:
    """Reports the error of a collective or a store. Returns whether another rank is its cause."""
    return bool(_library.ddpd_note_communication_error(_encode(error)))


def set_exception(text: str) -> None:
    _library.ddpd_set_exception(_encode(text))


def answer_line(line: str, has_other_threads: bool, has_non_daemon_threads: bool) -> None:
    _library.ddpd_answer_line(_encode(line), has_other_threads, has_non_daemon_threads)


def answer_stacks(text: str) -> None:
    _library.ddpd_answer_stacks(_encode(text))


def send_report(fields: dict[str, object]) -> None:
    """decode_worker_report(), in daemon/coordinator/codec.cpp, reads them."""
    _library.ddpd_report(_encode(json.dumps(fields, ensure_ascii=False, separators=(",", ":"))))


def open_inherited(address: str) -> int:
    """Returns a descriptor for memory that the daemon shares, or -1."""
    return int(_library.ddpd_open_inherited(_encode(address)))


def await_handover() -> None:
    ctypes.CDLL(_library._name).ddpd_await_handover()  # without the GIL


def is_attached() -> bool:
    return _attached


def warn_once(text: str) -> None:
    if text not in _warned:
        _warned.add(text)
        print(f"ddpd: warning: {text}", file=sys.stderr)
