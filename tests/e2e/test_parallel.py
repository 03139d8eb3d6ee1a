"""Jobs without DDP: FSDP2, tensor and pipeline parallelism, and all_reduce by hand."""

import os
import signal

import pytest

from harness import DEADLINE, preloaded, python, script, standbys, torchrun, wait_for
from parallel_jobs import (
    STEPS,
    assert_counts,
    assert_same_results,
    command,
    stragglers,
    under_torchrun,
)

WARN_AFTER = 2


def stall_of(run, rank):
    """Waits until the script is stuck, and returns the seconds until ddpd has named `rank`."""
    marker = run.folder / "stuck"
    since = float(wait_for(lambda: marker.exists() and marker.read_text(), "the hang", DEADLINE))

    def find():
        return [e for e in run.events("stall_started") if e["time"] > since + WARN_AFTER / 2]

    stall = wait_for(find, "the stall")[0]
    assert (stall["ranks"], stall["counts"], stall["in_ddp"]) == ([str(rank)], True, False)
    return stall["time"] - since, stall["detail"]


@pytest.mark.parametrize(
    ("kind", "ranks", "cause", "missed"),
    [
        ("fsdp", 2, "data", "started all_gather, collective 61 of group default_pg, in step 5"),
        ("fsdp", 4, "backward", "started all_gather"),
        ("hybrid", 2, "gc", "started all_gather"),
        ("hybrid", 4, "forward", "started all_gather, collective 61 of group mesh_shard"),
        ("tensor", 2, "optimizer", "started all_reduce"),
        ("tensor", 4, "other", "started all_reduce"),
        ("by_hand", 2, "forward", "started all_reduce, collective 81 of group default_pg"),
        ("by_hand", 4, "data", "started all_reduce"),
        ("Schedule1F1B", 2, "backward", "called recv for the send of rank 0"),
        ("Schedule1F1B", 4, "optimizer", ""),
    ],
)
def test_it_has_torchruns_weights_and_its_slow_and_its_stuck_rank_are_named(
    start, tmp_path, kind, ranks, cause, missed
):
    slow, stuck = ranks - 1, 1
    job = command(kind=kind, slow=[slow, cause, 0.2], stuck=[stuck, 5])
    run = start(job, ranks, stall={"warn_after": WARN_AFTER})
    seconds, detail = stall_of(run, stuck)
    assert seconds < WARN_AFTER + 2
    assert f"has not {missed}" in detail
    (run.folder / "go").touch()
    run.wait()

    assert_same_results(run, under_torchrun(tmp_path, ranks, kind=kind))
    assert_counts(run, kind, ranks)
    assert "no hook was ever called" not in run.stderr
    assert run.report["findings"] == []
    if (kind, ranks) == ("Schedule1F1B", 2):
        assert stragglers(run) == []
        assert "No two ranks run the same stage" in run.stderr
        assert "busiest stage is 1 (rank 1)" in run.stderr
        assert "the largest difference is in backward" in run.stderr
    else:
        assert stragglers(run)[0] == (slow, cause)


def test_a_pipelines_ranks_are_compared_only_within_their_stage(start):
    run = start(command(kind="ScheduleGPipe", slow_stage=[1, 0.06]), 4).wait()
    report = run.report
    assert report["pipeline_stages"] == {"0": 0, "1": 0, "2": 1, "3": 1}
    assert not {2, 3} & set(report["stragglers"])
    assert "busiest stage is 1 (rank 2, rank 3)" in run.stderr
    assert_counts(run, "ScheduleGPipe", 4)


@pytest.mark.parametrize(
    ("kind", "how"),
    [("fsdp", "model"), ("tensor", "in_place"), ("by_hand", "function"), ("tensor", "model")],
)
def test_under_torch_compile_it_has_torchruns_weights_and_graphs(start, tmp_path, kind, how):
    run = start(command(kind=kind, compile=how, slow=[1, "data", 0.2]), 2).wait()
    expected = under_torchrun(tmp_path, 2, kind=kind, compile=how)
    assert expected[0]["graphs"] > 0
    assert_same_results(run, expected)
    assert_counts(run, kind, 2)
    assert stragglers(run) == [(1, "data")]
    assert "global hooks" not in run.stderr


def test_a_frozen_rank_is_named_and_the_stall_fails_the_job(start):
    stall = {"warn_after": WARN_AFTER, "fail_after": 2 * WARN_AFTER}
    run = start(script("parallel.py", '{"steps": 100000}'), 2, stall=stall, stop_grace=1)
    wait_for(lambda: run.scrape().hook_calls(rank=0) > 8, "steps", DEADLINE)
    os.kill(run.pid_of(0), signal.SIGSTOP)
    cause = run.wait(1).report["root_cause"]
    assert (cause["kind"], cause["rank"]) == ("stall", 0)
    assert "it is stopped or frozen" in cause["detail"]


def test_standbys_and_held_signals_work_without_ddp(start):
    restart = {"max": 1, "backoff": "2s", "standby": True}
    run = start(script("parallel.py", '{"steps": 100000}'), 2, restart=restart)
    waiting = {process.pid for process in standbys(run, 2)}
    wait_for(lambda: run.scrape().hook_calls(rank=1) > 8, "steps", DEADLINE)
    os.kill(run.pid_of(1), signal.SIGKILL)
    wait_for(lambda: run.events("attempt_failed"), "the failure")
    run.process.send_signal(signal.SIGUSR1)
    run.wait_for_log("got SIGUSR1", [0, 1], attempt=1)
    assert {run.pid_of(0), run.pid_of(1)} == waiting


@pytest.mark.parametrize("kind", ["fsdp", "tensor"])
def test_without_native_hooks_it_has_steps_and_stalls_and_says_what_is_missing(
    start, without_native_hooks, tmp_path, kind
):
    job = command(kind=kind, slow=[0, "backward", 0.2], stuck=[1, 5])
    run = start(job, 2, popen=without_native_hooks, stall={"warn_after": WARN_AFTER})
    assert "has not joined in" in stall_of(run, 1)[1]
    (run.folder / "go").touch()
    run.wait()
    assert_same_results(run, under_torchrun(tmp_path, 2, kind=kind))
    assert run.stderr.count("collectives have no metrics of their own") == 1
    assert run.metrics.sum("ddpd_step_duration_seconds_count", rank=0) == STEPS - 1
    assert run.metrics.hook_calls(rank=0) == (4 * STEPS if kind == "fsdp" else 0)
    assert stragglers(run) == [(0, "backward")]


def test_an_untidy_loop_does_what_it_does_under_torchrun(start, tmp_path):
    run = start(preloaded("untidy_loop.py"), 2).wait()
    assert run.log(0) == torchrun(2, "--no-python", *preloaded("untidy_loop.py"), cwd=tmp_path)
    metrics = run.metrics
    assert metrics.sum("ddpd_step_duration_seconds_count", rank=0) == 9
    assert metrics.sum("ddpd_samples_total", rank=0) == 30
    for phase in ("forward", "backward"):
        assert metrics.sum("ddpd_phase_duration_seconds_count", rank=0, phase=phase) == 10
    assert run.report["step_time"]["overall"]["other"] >= 0.1


def test_a_ranks_helper_process_is_not_taken_for_a_rank_without_ddpd(start):
    """Inductor's compilers keep RANK, and have a PYTHONPATH of their own."""
    code = """
import os, subprocess, sys, torch
torch.distributed.init_process_group("gloo")
helper = [sys.executable, "-c", "import time, torch; time.sleep(2)"]
subprocess.run(helper, env=os.environ | {"PYTHONPATH": ""}, check=True)
"""
    run = start(python(code)).wait()
    assert "is not monitored" not in run.stderr
    assert "no optimizer stepped another model" in run.stderr
