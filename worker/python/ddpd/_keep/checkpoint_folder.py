"""The files in keep.dir. docs/recovery.md describes the format."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

FORMAT = 1
MANIFEST = "manifest.json"
_NAME = re.compile(r"step-(\d+)-([0-9a-f]{8})")
_MAX_MANIFEST_BYTES = 64 << 20
_FIELDS = {
    "job": str,
    "step": int,
    "world_size": int,
    "objects": dict,
    "layouts": dict,
    "files": dict,
}

Manifest = dict[str, Any]


class Refused(Exception):
    """The checkpoint is torn or foreign."""


def describe_file(file: Path) -> list[int]:
    """Returns its size and CRC-32."""
    size = crc = 0
    with file.open("rb") as stream:
        while piece := stream.read(4 << 20):
            size, crc = size + len(piece), zlib.crc32(piece, crc)
    return [size, crc]


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def verify(checkpoint: Path, manifest: Manifest, names: Iterable[str]) -> None:
    for name in names:
        try:
            if describe_file(checkpoint / name) != manifest["files"].get(name):
                raise Refused(f"it is torn: {name} is not as it was written")
        except OSError as error:
            raise Refused(f"it is torn: cannot read {name}: {error.strerror}") from error


class CheckpointFolder:
    def __init__(self, path: str, job: str, signatures: dict[str, str]) -> None:
        self.path = Path(path)
        self.job = job
        self.refused: set[str] = set()  # their names; they are never deleted
        # So that two jobs in one folder never replace or delete each other's checkpoints.
        self._owner = f"{zlib.crc32(json.dumps([job, signatures], sort_keys=True).encode()):08x}"

    def path_for(self, step: int) -> Path:
        return self.path / f"step-{step:09}-{self._owner}"

    def newest_first(self) -> list[tuple[int, str]]:
        """Returns the steps and names of all checkpoints, also of other jobs."""
        names = os.listdir(self.path) if self.path.is_dir() else []
        found = ((int(m[1]), m[0]) for m in map(_NAME.fullmatch, names) if m)
        return sorted(found, reverse=True)

    def read_manifest(self, name: str) -> Manifest:
        try:
            with (self.path / name / MANIFEST).open("rb") as file:
                manifest: Manifest = json.loads(file.read(_MAX_MANIFEST_BYTES))
            version = manifest["format"]
        except FileNotFoundError:
            raise Refused(f"it is torn: it has no {MANIFEST}") from None
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise Refused(f"it is torn: cannot read its {MANIFEST}: {error}") from error
        if version != FORMAT:
            raise Refused(f"it has format {version}, and this release of ddpd reads {FORMAT}")
        for field, kind in _FIELDS.items():
            if not isinstance(manifest.get(field), kind):
                raise Refused(f"it is torn: its {MANIFEST} lacks {field}")
        if manifest["job"] != self.job:
            raise Refused(f'it belongs to job "{manifest["job"]}", and this is "{self.job}"')
        return manifest

    def make_room_for(self, checkpoint: Path) -> None:
        """An earlier run may have saved the same step."""
        if checkpoint.name in self.refused and (checkpoint / MANIFEST).exists():
            checkpoint.rename(f"{checkpoint}.refused-{time.time_ns()}")
        self.remove([checkpoint.name])

    def commit(self, checkpoint: Path, manifest: Manifest) -> None:
        """Until this, a checkpoint does not count."""
        draft = checkpoint / f"{MANIFEST}.tmp"
        draft.write_text(json.dumps({"format": FORMAT, "job": self.job} | manifest))
        flush(draft)
        draft.replace(checkpoint / MANIFEST)
        flush(checkpoint)
        flush(self.path)
        self.refused.discard(checkpoint.name)

    def outdated_by(self, step: int) -> list[str]:
        """Lists this job's unfinished checkpoints, and all that precede the one before `step`."""
        own = [one for one in self.newest_first() if one[1].endswith(self._owner)]
        finished = [one for one in own if (self.path / one[1] / MANIFEST).exists()]
        older = [name for at, name in finished if at < step and name not in self.refused]
        return [name for at, name in own if (at, name) not in finished] + older[1:]

    def remove(self, names: Iterable[str]) -> None:
        for name in filter(_NAME.fullmatch, names):
            with contextlib.suppress(OSError):
                (self.path / name / MANIFEST).unlink()
            shutil.rmtree(self.path / name, ignore_errors=True)
