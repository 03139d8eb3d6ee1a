"""Runs the benchmarks' workers under a real daemon."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from table import row

HERE = Path(__file__).resolve().parent
PROGRAMS = Path(shutil.which("ddpd") or "ddpd").parent.parent / "benchmarks"

_ON_ITS_HOST = """
export MASTER_ADDR=10.9.0.1 GLOO_SOCKET_IFNAME=wire
exec ip netns exec "host$((2 * RANK / WORLD_SIZE))" "$@"
"""
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Job:
    process: subprocess.Popen[str]
    run: Path
    launched_ns: int

    def lines(self) -> Iterator[str]:
        assert self.process.stdout
        return (re.sub(r"^\[rank \d+\] ", "", line) for line in self.process.stdout)

    def scrape(self) -> bytes:
        address = json.loads((self.run / "node-0" / "targets.json").read_text())[0]["targets"][0]
        with _HTTP.open(f"http://{address}/metrics") as response:
            return bytes(response.read())

    def finish(self) -> str:
        """Waits for the job to succeed, and returns its whole output."""
        output = "".join(self.lines())
        if self.process.wait() != 0:
            raise RuntimeError(f"a benchmark's job failed:\n{output}")
        return output


def can_make_hosts() -> bool:
    if os.geteuid() == 0 and shutil.which("tc"):
        return True
    row("Two hosts", "skipped: making them needs root and iproute2", "", "", "", "")
    return False


@contextlib.contextmanager
def job(command: list[Any], workers: int, link: str | None = None, **keys: Any) -> Iterator[Job]:
    """Runs a job. With `link`, a rate such as 1gbit, two network namespaces share the workers."""
    if link:
        command = ["sh", "-c", _ON_ITS_HOST, "sh", *command]
    keys |= {"command": list(map(str, command)), "workers_per_node": workers}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "job.yaml")
        file.write_text(
            json.dumps(keys | {"metrics": {"listen": 0}, "env": {"OMP_NUM_THREADS": 1}})
        )
        launch = [*([str(HERE / "two-hosts"), link] if link else []), "ddpd", "run", str(file)]
        launched = time.monotonic_ns()
        with subprocess.Popen(
            launch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                yield Job(process, Path(folder, "ddpd-runs", "latest"), launched)
            finally:
                process.terminate()
                process.communicate()


@contextlib.contextmanager
def scraped_every_second(running: Job) -> Iterator[None]:
    done = threading.Event()

    def scrape() -> None:
        while not done.wait(1):
            with contextlib.suppress(OSError):  # the job is ending
                running.scrape()

    scraper = threading.Thread(target=scrape)
    scraper.start()
    try:
        yield
    finally:
        done.set()
        scraper.join()


def contest(
    arguments: list[Any],
    contestants: dict[str, Any],
    ops: set[str],
    workers: int = 2,
    link: str | None = None,
) -> dict[str, Any]:
    """Runs a script of workers/, and checks that the hooks used exactly these `ops`."""
    script, *rest = arguments
    command = [sys.executable, HERE / "workers" / script, *rest, json.dumps(contestants)]
    hook = "rpc" if any(op.startswith("rpc") for op in ops) else "allreduce"
    with job(command, workers, link, hook=hook) as running:
        with contextlib.nullcontext() if link else scraped_every_second(running):
            output = running.finish()
        page = (running.run / "node-0" / "metrics.prom").read_text()
    used = set(re.findall(r'^ddpd_hook\S*op="(\w+)"', page, re.MULTILINE)) - {"none"}
    timed = len(
        set(re.findall(r'^ddpd_hook_duration_seconds_count\S*model="(\w+)"', page, re.MULTILINE))
    )
    if used != ops or timed != sum(isinstance(hook, dict) for hook in contestants.values()):
        raise RuntimeError(f"expected {ops}, but {timed} models used {used}")
    result: dict[str, Any] = json.loads(re.findall(r"^result (.*)", output, re.MULTILINE)[0])
    return result


def microbenchmark(program: str) -> dict[str, list[float]]:
    """Runs a Google Benchmark, and returns the seconds of each repetition of `peer` and `ours`."""
    flags = ["repetitions=21", "min_time=0.1s", "enable_random_interleaving=true", "out=out.json"]
    with job([PROGRAMS / program, *(f"--benchmark_{flag}" for flag in flags)], 1) as running:
        running.finish()
        rows = json.loads((running.run.parent.parent / "out.json").read_text())["benchmarks"]
    return {
        name: [row["real_time"] / 1e9 / row.get("per", 1) for row in rows if row["name"] == name]
        for name in ("peer", "ours")
    }
