"""Measures what ddpd.keep() adds to a step, and the time from a kill to the next new step."""

from __future__ import annotations

import json
import os
import random
import signal
import statistics
import sys
import time
from collections.abc import Iterable

from jobs import HERE, job
from recovery import STANDBY_IS_READY, under_torchrun
from table import row, spread, verdict

SCRIPT = HERE / "workers" / "kept_steps.py"
KILLS = 7


def _kills(lines: Iterable[str], pause: float) -> list[float]:
    """A step is new if no rank had finished it before the kill."""
    steps = (tuple(map(int, line.split()[1:])) for line in lines if line.startswith("stepped "))
    choices, taken = random.Random(0), []
    for _ in range(KILLS):
        at, *_ = next(steps)
        old: dict[int, int] = {}  # the latest step, by process id
        kill_at = at + 1e9 * (pause + 2 * choices.random())
        while at < kill_at:
            at, pid, old[pid] = next(steps)
        time.sleep(0.3 * choices.random())
        killed = time.monotonic_ns()
        os.kill(choices.choice(sorted(old)[-2:]), signal.SIGKILL)
        for at, pid, step in steps:
            if pid in old:
                old[pid] = step
            elif step > max(old.values()):
                taken.append((at - killed) / 1e9)
                break
    return taken


def _cost(workload: str) -> float:
    """Returns the size of the state, in MB."""
    with job([sys.executable, SCRIPT, workload, "cost"], 2, restart={"max": 1}) as running:
        result = json.loads(running.finish().partition("result ")[2].partition("\n")[0])
    steps, costs = zip(*result["steps"], strict=True)
    share = statistics.median(costs) / statistics.median(steps)
    cells = spread(steps), spread(costs), f"{share:+.2%}", verdict("1%", share < 0.01)
    row(f"`ddpd.keep()` in a step, {workload}", "the whole step", *cells)
    return float(result["bytes"]) / 1e6


def keep() -> None:
    for workload in ("Transformer", "CNN"):
        size = _cost(workload)
        with under_torchrun([str(SCRIPT), workload, "checkpoint"]) as lines:
            theirs = _kills(lines, 1)
        restart = {"max": KILLS, "backoff": 0, "standby": True}
        with job([sys.executable, SCRIPT, workload, "keep"], 2, restart=restart) as running:
            ours = _kills(running.lines(), STANDBY_IS_READY + 4)
        ratio = statistics.median(theirs) / statistics.median(ours)
        cells = spread(theirs), spread(ours), f"{ratio:.1f}x"
        work = f"Kill to next new step, {workload}, {size:.0f} MB"
        row(work, "torchrun", *cells, verdict("1 s", statistics.median(ours) < 1))
