"""Compares `hook: auto`, 200 steps after a start or a change, with the best fixed hook."""

from __future__ import annotations

import contextlib
import json
import re
import socket
import statistics
import sys
import tempfile
from typing import Any

from jobs import HERE, can_make_hosts, job
from table import row, spread, verdict

ALLOWED = ["bf16", "int8"]
SETTLING_STEPS = 200
SLOWED_AT = 250
TURNS, STEPS_IN_TURN = 12, 10


class DrivenJob:
    """A job that trains only when it is told to, so that several can take turns."""

    def __init__(self, hook: Any, link: str | None, stack: contextlib.ExitStack) -> None:
        path = stack.enter_context(tempfile.TemporaryDirectory()) + "/socket"
        command = [sys.executable, HERE / "workers" / "tuned_steps.py", path]
        with socket.create_server(path, family=socket.AF_UNIX) as listener:
            listener.settimeout(120)
            self._job = stack.enter_context(job(command, 2, link, hook=hook))
            self._ranks = []
            for _ in range(2):
                with listener.accept()[0] as connection:
                    self._ranks.append(connection.makefile("rw"))

    def order(self, line: str) -> list[float]:
        for rank in self._ranks:
            print(line, file=rank, flush=True)
        answers: list[list[float]] = [json.loads(rank.readline()) for rank in self._ranks]
        return answers[0]

    def finish(self) -> list[tuple[int, str]]:
        """Returns the first step and the name of each hook that the job has had."""
        for rank in self._ranks:
            rank.close()
        self._job.finish()
        folder = self._job.run / "node-0"
        events = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
        hooks = [(event.get("steps", 0), event["hook"]) for event in events if "hook" in event]
        calls = rf'^ddpd_hook_duration_seconds_count\S*hook="{hooks[-1][1]}"'
        if not re.search(calls, (folder / "metrics.prom").read_text(), re.MULTILINE):
            raise RuntimeError(f"hook {hooks[-1][1]} was never called")
        return hooks


def _compare(case: str, link: str | None, slowed_to: str | None = None) -> None:
    hooks: dict[str, Any] = {name: name for name in ("allreduce", *ALLOWED)}
    hooks["auto"] = {"name": "auto", "allow": ALLOWED}
    times: dict[str, list[float]] = {name: [] for name in hooks}
    since = SLOWED_AT if slowed_to else 0
    with contextlib.ExitStack() as stack:
        jobs = {name: DrivenJob(hook, link, stack) for name, hook in hooks.items()}
        for name, driven in jobs.items():
            if slowed_to:
                driven.order(f"steps {SLOWED_AT if name == 'auto' else STEPS_IN_TURN}")
                driven.order(f"rate {slowed_to}")
            driven.order(f"steps {SETTLING_STEPS if name == 'auto' else STEPS_IN_TURN}")
        for turn in range(TURNS):
            for name in sorted(jobs, reverse=turn % 2 == 0):
                times[name] += jobs[name].order(f"steps {STEPS_IN_TURN}")[1:]
        history = {name: driven.finish() for name, driven in jobs.items()}["auto"]

    tuned = times.pop("auto")
    best = min(times, key=lambda name: statistics.median(times[name]))
    ratio = statistics.median(tuned) / statistics.median(times[best])
    switches = [step - since for step, _ in history[1:] if step >= since]
    result = f"{ratio - 1:+.1%}; `{history[-1][1]}`, "
    result += (
        f"the last of {len(switches)} switches after {switches[-1]} steps"
        if switches
        else "no switch"
    )
    if slowed_to:
        result += f"; `{[hook for step, hook in history if step < since][-1]}` before"
    is_met = ratio <= 1.05 and all(step <= SETTLING_STEPS for step in switches)
    goal = verdict(f"within 5% after {SETTLING_STEPS} steps", is_met)
    cells = f"fixed `{best}`", spread(times[best]), spread(tuned)
    row(f"Step, `hook: auto`, {case}", *cells, result, goal)


def auto() -> None:
    _compare("one host", None)
    if can_make_hosts():
        _compare("1 Gbit/s", "1gbit")
        _compare("link slowed to 1 Gbit/s", "unlimited", slowed_to="1gbit")
