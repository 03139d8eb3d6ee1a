"""Runs clang-tidy on every translation unit of a GCC build, and remembers those that passed.

A unit is checked again if its command, its preprocessed text with comments or .clang-tidy changes.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ENVIRONMENT = Path(os.environ["DDPD_ENV"])
PASSED = Path(os.environ["DDPD_CACHE"], "tidy")
TARGET = "x86_64-conda-linux-gnu"


def without_outputs(words: list[str]) -> list[str]:
    """Also without GCC's precompiled header, which clang cannot read."""
    kept: list[str] = []
    rest = iter(words)
    for word in rest:
        if word in ("-o", "-c", "-include"):
            next(rest)
        elif word != "-Winvalid-pch":
            kept.append(word)
    return kept


def passes(unit: dict[str, str]) -> bool:
    compiler, *flags = without_outputs(shlex.split(unit["command"]))
    text = subprocess.run([compiler, *flags, "-E", "-C", unit["file"]], capture_output=True).stdout
    inputs = text + unit["command"].encode() + Path(".clang-tidy").read_bytes()
    stamp = PASSED / hashlib.sha256(inputs).hexdigest()
    if text and stamp.exists():
        return True

    toolchain = [
        f"--target={TARGET}",
        f"--sysroot={ENVIRONMENT / TARGET / 'sysroot'}",
        f"--gcc-toolchain={ENVIRONMENT}",
    ]
    command = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", unit["file"], "--"]
    result = subprocess.run([*command, *flags, *toolchain], capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    units = json.loads(Path(sys.argv[1], "compile_commands.json").read_text())
    units = [unit for unit in units if "cmake_pch" not in unit["file"]]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(passes, units))) else 1


if __name__ == "__main__":
    sys.exit(main())
