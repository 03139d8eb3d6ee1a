"""The memory that outlives a node's workers: a sparse memfd that the daemon holds.

| Offset | Holds |
|---|---|
| 0 | The guard's verdicts, and a key: see protocol/keep_memory.hpp |
| 2**20 * (area + 1) | The header of a state area, as a record of JSON |
| 2**44 * (area + 1) | One of two state areas, so that a handover never damages the one before it |
| 2**46 + 2**30 * (32 * worker + slot) | A record: a note, or why nothing was handed over |

A record is a length and that many bytes. The length is written last, so a kill tears nothing.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import json
import mmap
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any

from ddpd import _recorder
from ddpd._environment import job_variables
from ddpd._protocol import KEY_BYTES, VERDICT_BYTES, Variable

NOTE_SLOTS = 20
_REFUSAL_SLOT = NOTE_SLOTS
_AREAS = (0, 1)
_AREA_BYTES = 1 << 44
_LENGTH_BYTES = 8
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE

Header = dict[str, Any]


class NodeMemory:
    def __init__(self, worker: int) -> None:
        """`worker` is this rank's place on the node, which a resize does not change."""
        self._worker = worker
        self._lock = threading.Lock()
        self._fd = _recorder.open_inherited(job_variables().get(Variable.KEEP_MEMORY, ""))
        if self._fd < 0:
            _recorder.warn_once(
                "ddpd.keep() cannot reach the daemon's memory, so only checkpoints outlive this "
                "worker; its wrapper must pass on the DDPD_ variables"
            )
            self._fd = os.memfd_create("ddpd-keep")
        self.name = f"{socket.gethostname()}/{os.fstat(self._fd).st_ino}"

    def has_diverged(self, attempt: int) -> bool:
        return any(os.pread(self._fd, 1, attempt % VERDICT_BYTES))

    def key(self) -> bytes:
        return os.pread(self._fd, KEY_BYTES, VERDICT_BYTES).rstrip(b"\0")

    def write_note(self, slot: int, data: bytes) -> None:
        self._write_record(self._slot_offset(slot), data)

    def read_note(self, slot: int) -> bytes:
        return self._read_record(self._slot_offset(slot))

    def write_refusal(self, attempt: int, reason: str) -> None:
        self.write_note(_REFUSAL_SLOT, json.dumps([attempt, reason]).encode())

    def read_refusal(self) -> Any:
        return json.loads(self.read_note(_REFUSAL_SLOT) or "null")

    def header(self) -> Header | None:
        """Describes the state that the node has. Its key `area` says where that is."""
        records = (self._read_record((area + 1) << 20) for area in _AREAS)
        headers: list[Header] = [json.loads(record) for record in records if record]
        return max(headers, key=lambda header: header["serial"], default=None)

    def spare_area(self) -> int:
        header = self.header()
        return 1 - header["area"] if header else 0

    def commit(self, area: int, header: Header) -> None:
        serial = (self.header() or {}).get("serial", 0) + 1
        record = json.dumps(header | {"area": area, "serial": serial}).encode()
        self._write_record((area + 1) << 20, record)
        self.free(1 - area)

    def free(self, area: int) -> None:
        self._write_record((area + 1) << 20, b"")
        span = map(ctypes.c_int64, ((area + 1) * _AREA_BYTES, _AREA_BYTES))
        ctypes.CDLL(None).fallocate(self._fd, _PUNCH_HOLE, *span)

    def write(self, area: int, offset: int, data: bytes | memoryview) -> None:
        self._write((area + 1) * _AREA_BYTES + offset, data)

    def map(self, area: int, size: int, to_fill: bool = False) -> mmap.mmap:
        """Unless it is `to_fill`, changes stay in this process."""
        if area not in _AREAS or not 0 < size <= _AREA_BYTES:  # they may come from the store
            raise ValueError("ddpd.keep: a state's header is damaged")
        offset = (area + 1) * _AREA_BYTES
        if to_fill:
            os.posix_fallocate(self._fd, offset, size)
        access = mmap.ACCESS_WRITE if to_fill else mmap.ACCESS_COPY
        return mmap.mmap(self._fd, size, access=access, offset=offset)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Shuts out the node's other workers, and this one's other threads."""
        with self._lock:
            fcntl.lockf(self._fd, fcntl.LOCK_EX, 1)
            try:
                yield
            finally:
                fcntl.lockf(self._fd, fcntl.LOCK_UN, 1)

    def _slot_offset(self, slot: int) -> int:
        return (1 << 46) + ((32 * self._worker + slot) << 30)

    def _write(self, offset: int, data: bytes | memoryview) -> None:
        written = os.pwrite(self._fd, data, offset)
        while written < len(data):  # one call writes 2 GiB at most
            written += os.pwrite(self._fd, memoryview(data)[written:], offset + written)

    def _write_record(self, offset: int, data: bytes) -> None:
        self._write(offset, bytes(_LENGTH_BYTES) + data)
        self._write(offset, len(data).to_bytes(_LENGTH_BYTES, "little"))

    def _read_record(self, offset: int) -> bytes:
        length = int.from_bytes(os.pread(self._fd, _LENGTH_BYTES, offset), "little")
        return os.pread(self._fd, length, offset + _LENGTH_BYTES)
