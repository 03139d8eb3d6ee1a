"""Trials in which one rank hangs or fails."""

import random

from launching import Outcome, final_report

# For each way to fail, the kinds of root cause that describe it truly.
KINDS = {
    "hang_in_data": ["stall"],
    "hang_in_backward": ["stall"],
    "hang_with_gil": ["stall"],
    "hang_until_timeout": ["stall"],
    "hang_before_init": ["stall"],
    "hang_at_exit": ["stall"],
    "stopped": ["stall"],
    "exception_and_thread": ["stall"],
    "killed": ["signal"],
    "segfault": ["signal"],
    "exception": ["exit"],
    "exception_in_backward": ["exit"],
    "exception_before_init": ["exit"],
    "misleading_exception": ["exit"],
    "data_server_refuses": ["exit"],
    "loader_killed": ["exit"],
    "slow_finally": ["exit"],
    "early_exit": ["exit"],
    "barrier_in_finally": ["mismatch"],
    "extra_barrier": ["mismatch"],
    "skipped_backward": ["mismatch"],
    "evaluation_through_ddp": ["mismatch"],
    "different_sizes": ["mismatch"],
}
_NEED_DDP = ("skipped_backward", "evaluation_through_ddp")


def failure_trial(seed):
    choices = random.Random(seed)
    kind = list(KINDS)[seed % len(KINDS)]
    ranks = choices.choice([2, 3, 4])
    return {
        "seed": seed,
        "kind": kind,
        "ranks": ranks,
        "hosts": choices.choice([1, 1, 2]),
        "parallel": "ddp" if kind in _NEED_DDP else choices.choice(["ddp", "ddp", "fsdp"]),
        "transport": choices.choice(["auto", "process_group"]),
        "culprit": choices.randrange(ranks),
        "step": choices.randrange(3, 12),
    }


def run_failure(launcher, trial, patience=3):
    """Returns the run, once it has ended. `patience` is in seconds."""
    limit = "never" if trial["kind"] == "hang_until_timeout" else f"{patience}s"
    stall = {"warn_after": "60s" if limit == "never" else limit, "fail_after": limit}
    if KINDS[trial["kind"]] != ["stall"]:
        stall = {"warn_after": "60s", "fail_after": "60s"}
    keys = {"stall": stall | {"include_script": True}, "stop_grace": "1s"}
    keys["hook"] = {"name": "allreduce", "transport": trial["transport"]}
    with launcher.job("failing.py", trial, **keys) as run:
        final_report(run)
    assert "before_init" in trial["kind"] or run.metrics.hook_calls() > 0, run.stderr
    return run


def run_failure_trial(launcher, trial):
    return judge_failure(run_failure(launcher, trial), trial)


def judge_failure(run, trial):
    cause = run.report["root_cause"]
    if cause is None:
        return Outcome("unnoticed", run.stderr)
    named = cause["left_early"] or ([cause["rank"]] if cause["certain"] else [])
    if not named:
        return Outcome("cannot tell", str(cause["detail"]))
    if named != [trial["culprit"]]:
        return Outcome("wrong rank", run.stderr)
    if cause["kind"] not in KINDS[trial["kind"]]:
        return Outcome("right rank, other kind", str(cause))
    return Outcome("right")
