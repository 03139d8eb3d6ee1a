"""Compares `hook: auto`, 200 steps after a start or a change, with the best fixed hook."""

from __future__ import annotations

import json
import os
import re
import shutil
import statistics
import sys
from dataclasses import dataclass
from typing import Any

from jobs import HERE, job
from table import row, spread, verdict

ALLOWED = ["bf16", "int8"]
AUTO = {"name": "auto", "allow": ALLOWED}
SETTLING_STEPS = 200
WARM_UP_STEPS = 10
TIMED_STEPS = 120
SURVEY_STEPS = 20  # for finding the best fixed hook
SLOWED_AT = 250


@dataclass
class Run:
    times: list[float]  # of the last steps
    hook: str  # in force at the end
    switches: list[tuple[int, str]]  # each one's step and hook


def _train(
    hook: Any, untimed: int, link: str | None, *change: Any, timed: int = TIMED_STEPS
) -> Run:
    script = HERE / "workers" / "tuned_steps.py"
    with job([sys.executable, script, untimed + timed, *change], 2, link, hook=hook) as run:
        output = run.finish()
        lines = (run.run / "node-0" / "events.jsonl").read_text().splitlines()
        page = (run.run / "node-0" / "metrics.prom").read_text()
    events = [event for event in map(json.loads, lines) if "hook" in event]
    last = events[-1]["hook"]
    if not re.search(rf'^ddpd_hook_duration_seconds_count\S*hook="{last}"', page, re.MULTILINE):
        raise RuntimeError(f"hook {last} was never called")
    times = json.loads(re.findall(r"^result (.*)", output, re.MULTILINE)[0])
    return Run(times[untimed:], last, [(event["steps"], event["hook"]) for event in events[1:]])


def _best_fixed(link: str | None) -> str:
    runs = [
        _train(hook, WARM_UP_STEPS, link, timed=SURVEY_STEPS) for hook in ("allreduce", *ALLOWED)
    ]
    return min(runs, key=lambda run: statistics.median(run.times)).hook


def _show(case: str, fixed: Run, tuned: Run, since: int = 0) -> None:
    ratio = statistics.median(tuned.times) / statistics.median(fixed.times)
    steps = [step - since for step, _ in tuned.switches if step >= since]
    result = f"{ratio - 1:+.1%}; `{tuned.hook}`, "
    result += f"{len(steps)} switches, the last after {steps[-1]} steps" if steps else "no switch"
    if earlier := [hook for step, hook in tuned.switches if step < since]:
        result += f"; `{earlier[-1]}` before"
    is_met = ratio <= 1.05 and all(step <= SETTLING_STEPS for step in steps)
    times = spread(fixed.times), spread(tuned.times)
    goal = verdict(f"within 5% after {SETTLING_STEPS} steps", is_met)
    row(f"Step, `hook: auto`, {case}", f"fixed `{fixed.hook}`", *times, result, goal)


def auto() -> None:
    """The fixed hook runs right after `auto`, and on a link with the same history."""
    best = _best_fixed(None)
    tuned = _train(AUTO, SETTLING_STEPS, None)
    _show("one host", _train(best, WARM_UP_STEPS, None), tuned)
    if os.geteuid() != 0 or not shutil.which("tc"):
        row("Two hosts", "skipped: making them needs root and iproute2", "", "", "", "")
        return
    best = _best_fixed("1gbit")
    tuned = _train(AUTO, SETTLING_STEPS, "1gbit")
    _show("1 Gbit/s", _train(best, WARM_UP_STEPS, "1gbit"), tuned)
    tuned = _train(AUTO, SLOWED_AT + SETTLING_STEPS, "unlimited", SLOWED_AT, "1gbit")
    fixed = _train(best, 2 * WARM_UP_STEPS, "unlimited", WARM_UP_STEPS, "1gbit")
    _show("link slowed to 1 Gbit/s", fixed, tuned, SLOWED_AT)
