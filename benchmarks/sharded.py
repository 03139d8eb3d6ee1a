"""Measures what monitoring adds to a collective, and to a step of FSDP2."""

from __future__ import annotations

import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile

from jobs import HERE, job, microbenchmark, scraped_every_second
from table import row, spread, verdict

RANKS, LAUNCHES, ROUNDS, WARM_UP = 2, 8, 100, 5


def collective() -> None:
    times = microbenchmark("collective_cost")
    added = statistics.median(times["ours"]) - statistics.median(times["peer"])
    cells = spread(times["peer"]), spread(times["ours"]), f"{added * 1e6:+.2f} µs"
    row("A collective that does nothing", "untimed", *cells, verdict("+2 µs", added < 2e-6))


def fsdp() -> None:
    """The two jobs take turns step by step. A process has a speed of its own, so there are many."""
    launches = [_take_turns() for _ in range(LAUNCHES)]
    extras = [
        statistics.median(a / b - 1 for a, b in zip(times["ours"], times["peer"], strict=True))
        for times in launches
    ]
    extra, error = statistics.mean(extras), statistics.stdev(extras) / LAUNCHES**0.5
    cells = (spread([t for times in launches for t in times[name]]) for name in ("peer", "ours"))
    result = f"{extra:+.1%} (standard error {error:.1%})"
    row("Step of FSDP2", "torchrun", *cells, result, verdict("+1%", extra < 0.01))


def _take_turns() -> dict[str, list[float]]:
    times: dict[str, list[float]] = {"peer": [], "ours": []}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(f"{folder}/s", family=socket.AF_UNIX))
        listener.settimeout(120)
        worker = [str(HERE / "workers" / "sharded_steps.py"), f"{folder}/s"]
        torchrun = ["torchrun", "--standalone", f"--nproc-per-node={RANKS}", *worker]
        stack.enter_context(subprocess.Popen(torchrun, env=os.environ | {"OMP_NUM_THREADS": "1"}))
        ranks = {"peer": [stack.enter_context(listener.accept()[0]) for _ in range(RANKS)]}
        running = stack.enter_context(job([sys.executable, *worker], RANKS))
        ranks["ours"] = [stack.enter_context(listener.accept()[0]) for _ in range(RANKS)]
        with scraped_every_second(running):
            for number in range(-WARM_UP, ROUNDS):
                for name in sorted(ranks, reverse=number % 2 == 0):
                    for rank in ranks[name]:
                        rank.send(b"+")
                    seconds = max(float(rank.recv(64)) for rank in ranks[name])
                    if number >= 0:
                        times[name].append(seconds)
        if b"gloo_dense_reduce_scatter" not in running.scrape():
            raise RuntimeError("FSDP2's reduce-scatter was not timed")
    return times
