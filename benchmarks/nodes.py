"""Measures jobs of many nodes: their rendezvous, their restart, and node 0's work in each step."""

from __future__ import annotations

import contextlib
import json
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from jobs import PROGRAMS
from table import row, spread

# In the first attempt rank 0 fails when told to, and the others sleep. In the second all exit with
# 0.
WORKER = """
touch "up-$TORCHELASTIC_RESTART_COUNT-$RANK"
[ "$TORCHELASTIC_RESTART_COUNT" = 0 ] || exit 0
[ "$RANK" = 0 ] || exec sleep 600
read -r _ <fail; exit 1
"""


def _last_start(folder: Path, attempt: int, count: int) -> float:
    deadline = time.monotonic() + 300
    while len(marks := list(folder.glob(f"up-{attempt}-*"))) < count:
        if time.monotonic() > deadline:
            raise RuntimeError(f"only {len(marks)} of {count} nodes started attempt {attempt}")
        time.sleep(0.1)
    return max(mark.stat().st_mtime for mark in marks)


def _meet_and_restart(count: int) -> tuple[float, float]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {"command": ["sh", "-c", WORKER], "nodes": count, "metrics": {"listen": 0}}
    job |= {"rendezvous": {"endpoint": endpoint}, "restart": {"max": 1, "backoff": 0}}
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        (folder / "job.yaml").write_text(json.dumps(job))
        subprocess.run(["mkfifo", folder / "fail"], check=True)
        daemons = []
        launched = time.time()
        for node in range(count):
            command = ["ddpd", "run", f"--node-rank={node}", folder / "job.yaml"]
            daemons.append(
                stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            )
            stack.callback(daemons[-1].kill)
        met = _last_start(folder, 0, count)
        failed = time.time()
        (folder / "fail").write_text("\n")
        restarted = _last_start(folder, 1, count)
        if any(daemon.wait(60) != 0 for daemon in daemons):
            raise RuntimeError("a node failed")
    return met - launched, restarted - failed


def nodes() -> None:
    """Each node is a real daemon with its store proxy."""
    for count in (16, 128):
        meetings, restarts = zip(*(_meet_and_restart(count) for _ in range(3)), strict=True)
        for work, times in (("start and meet", meetings), ("restart", restarts)):
            each = f"{1e3 * sorted(times)[1] / count:.3g} ms a node"
            row(f"{count} nodes {work}", "", "", spread(times), each, "")


def analysis() -> None:
    command = [PROGRAMS / "analysis_cost", "--benchmark_repetitions=3", "--benchmark_format=json"]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    times: dict[str, list[float]] = {}
    for one in json.loads(output)["benchmarks"]:
        if one.get("error_occurred"):
            raise RuntimeError(one["error_message"])
        if one["run_type"] == "iteration":
            times.setdefault(one["label"], []).append(one["cpu_time"] / 1e9)
    for label, seconds in times.items():
        share = f"{statistics.median(seconds) / 0.25:.1%} of a core, at 250 ms a step"
        row(f"Judge a step of {label}", "", "", spread(seconds), share, "")
