"""Trials in which ranks turn slow in mid-run, and trials of healthy jobs."""

import random
import re
import time

from harness import wait_for
from launching import Outcome, final_report

CAUSES = ["forward", "backward", "data", "optimizer", "gc", "other"]
FIRST_SLOW_STEP = 30


def slow_trial(seed, by, device=None):
    """Two cores can run two ranks evenly, so trials with more ranks are on the simulator."""
    choices = random.Random(seed)
    shape = ["one", "one", "one", "two", "moving"][seed % 5]
    device = device or ("cpu" if shape != "two" and seed // 5 % 3 == 0 else "sim")
    ranks = 2 if device == "cpu" else 4 if shape == "two" else choices.choice([2, 3, 4])
    first, second = choices.sample(range(ranks), 2)
    # With long steps, the limit of 30 steps is the longer one.
    step_seconds = 0.2 if by >= 0.2 and device == "sim" and seed % 7 == 0 else 0.03
    span = 200 if step_seconds < 0.2 else 40
    slow = [{"rank": first, "cause": CAUSES[seed % 6], "from": FIRST_SLOW_STEP}]
    if shape != "one":
        start = FIRST_SLOW_STEP + (span if shape == "moving" else 0)
        slow.append({"rank": second, "cause": choices.choice(CAUSES), "from": start})
    slow = [one | {"until": one["from"] + span + 20 * (shape != "moving")} for one in slow]
    return {
        "seed": seed,
        "device": device,
        "ranks": ranks,
        "hosts": choices.choice([1, 2]),
        "parallel": choices.choice(["ddp", "fsdp"]),
        "by": by,
        "step_seconds": step_seconds,
        "slow": slow,
        "steps": slow[-1]["until"],
    }


def run_slow_trial(launcher, trial, seconds=5):
    """Right means: each straggler is named in time with its cause, and no other rank is."""
    wanted = {(slow["rank"], slow["cause"]) for slow in trial["slow"]}

    def named():
        return {(e["rank"], e["cause"]): e for e in reversed(run.events("straggler_started"))}

    with launcher.job("slowing.py", trial, stop_grace=0) as run:
        wait_for(
            lambda: time.sleep(0.2) or wanted <= set(named()) or run.process.poll() is not None,
            "the verdict",
            300,
        )
        run.process.terminate()
        final_report(run)
    assert run.metrics.hook_calls() > 0, run.stderr
    began = {int(n): float(at) for n, at in re.findall(r"step (\d+) (\S+)", run.log(0))}
    found = named()
    if innocent := {rank for rank, _ in found} - {rank for rank, _ in wanted}:
        return Outcome("wrong rank", f"{innocent}: {found}")
    for slow in trial["slow"]:
        event = found.get((slow["rank"], slow["cause"]))
        if event is None:
            is_named = any(rank == slow["rank"] for rank, _ in found)
            return Outcome("wrong cause" if is_named else "not named", str(list(found)))
        delay = event["time"] - began.get(slow["from"], float("inf"))
        steps = sum(at <= event["time"] for at in began.values()) - slow["from"]
        if delay < 0:
            return Outcome("wrong rank", f"named before it was slow: {event}")
        if not (delay <= seconds or steps <= 30 if trial["by"] >= 0.2 else steps <= 200):
            return Outcome("late", f"{delay:.1f} s, {steps} steps")
    return Outcome("right")


def healthy_trial(seed, device=None):
    choices = random.Random(seed)
    device = device or ("cpu" if seed % 3 == 0 else "sim")
    parallel = "fsdp" if seed % 5 == 4 else "ddp"
    return {
        "seed": seed,
        "device": device,
        "ranks": 2 if device == "cpu" else choices.choice([2, 3, 4]),
        "hosts": choices.choice([1, 2]),
        "parallel": parallel,
        "steps": choices.choice([40, 120, 300]),
        "unevenness": choices.choice([0.1, 0.3, 0.6]),
        "checkpoint_every": choices.choice([5, 20]),
        "evaluate_every": choices.choice([5, 10, 25]),
        "barrier": choices.choice([False, True]),
        "scaler": device == "cpu",
        "fused": device == "cpu" and parallel == "ddp" and choices.choice([False, True]),
    }


def run_healthy_trial(launcher, trial):
    with launcher.job("healthy.py", trial) as run:
        report = final_report(run)
    assert report["exit_code"] == 0, run.stderr
    assert run.metrics.hook_calls() > 0
    if report["findings"] or run.events("stall_started"):
        return Outcome("false finding", run.stderr)
    if report["stragglers"]:
        return Outcome("accused", str(report["episodes"] or report["straggler_details"]))
    return Outcome("right")
