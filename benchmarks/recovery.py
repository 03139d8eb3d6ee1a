"""Measures the time from killing a rank to the next finished step."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator

from jobs import HERE, job
from table import speed_up

SCRIPT = HERE / "workers" / "recovering.py"
# seconds for a standby to import torch; a kill before that would understate the gain
STANDBY_IS_READY = 8


def _kills(lines: Iterable[str], count: int, pause: float) -> list[float]:
    steps = (tuple(map(int, line.split()[1:])) for line in lines if line.startswith("stepped "))
    ranks = list(itertools.islice(steps, 2))
    taken = []
    for number in range(count):
        time.sleep(pause)
        killed = time.monotonic_ns()
        os.kill(ranks[number % 2][1], signal.SIGKILL)
        ranks = list(itertools.islice(steps, 2))
        taken.append((max(ranks)[0] - killed) / 1e9)
    return taken


@contextlib.contextmanager
def under_torchrun(script: list[str]) -> Iterator[Iterable[str]]:
    """Runs a script with restarts, and gives its lines."""
    command = ["torchrun", "--standalone", "--nproc-per-node=2", "--max-restarts=99", *script]
    # Do not share the agent's store: its keys outlive an attempt, and many restarts then fail.
    variables = os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "OMP_NUM_THREADS": "1"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, env=variables, text=True, **streams) as peer,
    ):
        try:
            yield peer.stdout
        finally:
            peer.terminate()


def recovery() -> None:
    times: dict[str, list[float]] = {"peer": [], "cold": [], "standby": []}
    for _ in range(3):
        with under_torchrun([str(SCRIPT)]) as lines:
            times["peer"] += _kills(lines, 2, 0.5)
        for name, pause in (("cold", 0.5), ("standby", STANDBY_IS_READY)):
            restart = {"max": 2, "backoff": 0, "standby": name == "standby"}
            with job([sys.executable, SCRIPT], 2, restart=restart) as running:
                times[name] += _kills(running.lines(), 2, pause)
    for name, target in (("cold", 1), ("standby", 10)):
        speed_up(f"Kill to next step, {name}", "torchrun", times["peer"], times[name], target)
