"""What ddpd says of slow and stuck ranks while their job runs, and that all its outputs agree."""

import json
import re

import pytest

from failures import failure_trial, run_failure
from harness import ddpd, preloaded, wait_for
from launching import WORKERS, Launcher


def status_of(run):
    return json.loads(run.client("status", "--json").stdout)["jobs"][0]


def test_an_episode_shows_on_all_nodes_while_it_lasts_and_then_in_the_report(start_node, tmp_path):
    runs = [start_node(node, preloaded("changing.py", "midway")) for node in (0, 1)]
    for run in runs:
        (event,) = wait_for(lambda run=run: run.events("straggler_started"), "the event")
        assert (event["rank"], event["cause"], event["host"]) == (1, "optimizer", "gpu02")
        assert "rank 1 on gpu02 is slow since step" in run.stderr
        status = status_of(run)
        assert status["stragglers"] == [1]
        assert [(one["rank"], one["host"]) for one in status["ranks"]] == [
            ("0", "gpu01"),
            ("1", "gpu02"),
        ]
        assert status["ranks"][0]["recent"]["step"] > 0.15  # the mean of the run is far lower
        rows = run.client("status", "job").stdout.splitlines()
        assert [row.split()[0] for row in rows if "SLOW: optimizer" in row] == ["1"]
    assert runs[0].report["stragglers"] == [1]

    (tmp_path / "heal").touch()
    wait_for(lambda: runs[0].events("straggler_ended"), "its end")
    assert status_of(runs[0])["stragglers"] == []
    runs[0].client("stop")
    assert all(run.wait(143).metrics.hook_calls() > 0 for run in runs)
    assert runs[1].metrics.select("ddpd_worker_straggling", rank=1, cause="optimizer")[0][1] == 0

    slow_steps = [int(number) for number in re.findall(r"slow in (\d+)", runs[1].log(1))]
    (episode,) = runs[0].report["episodes"]
    assert episode["first_step"] == pytest.approx(60, abs=1)
    assert episode["last_step"] == pytest.approx(slow_steps[-1], abs=1)
    assert episode["seconds_lost"] == pytest.approx(0.15 * len(slow_steps), rel=0.2)
    assert "Rank 1 on gpu02 was slow in steps" in ddpd("report", runs[0].path).stdout


def test_ranks_that_are_late_by_turns_are_not_blamed_on_the_hook_in_a_long_run(start):
    run = start(preloaded("changing.py", "uneven"), 2).wait()
    assert run.metrics.hook_calls(rank=0) == 600
    report = run.report
    parts = report["step_time"]["overall"]
    # Rank 0 waits 18 ms in a quarter of the steps. Means over blocks of 4 would hide half of that.
    assert parts["late_rank"] > 0.0038
    exposed = run.metrics.sum("ddpd_job_exposed_communication_seconds_total")
    assert exposed == pytest.approx(parts["transfer"] * report["steps"], rel=0.05)
    verdict = " ".join(report["verdict"])
    assert "as with uneven batches" in verdict
    assert "ddpd compare" not in verdict
    assert "The hook achieves" not in verdict
    assert report["stragglers"] == []


def test_one_rank_gets_no_advice_on_hooks(start):
    run = start("ddpd-trainer --steps 20").wait()
    assert run.metrics.hook_calls() > 0
    assert "hook" not in " ".join(run.report["verdict"])


def test_a_hang_of_all_ranks_is_noticed_and_their_stacks_are_merged(start_node):
    stall = {"no_progress": {"warn_after": "2s"}}
    runs = [start_node(n, preloaded("changing.py", "all_hang"), 2, stall=stall) for n in (0, 1)]
    runs[0].wait_for_log("hangs", range(4))
    stacks = runs[1].client("stacks").stdout
    assert stacks.startswith("ranks 0-3: MainThread")
    assert stacks.count("in read_from_dead_server") == 1

    saved = runs[0].path / "logs" / "attempt-0" / "stacks.txt"
    wait_for(lambda: saved.exists() and stacks in saved.read_text(), "the saved stacks")
    assert "no progress: no step has ended for" in runs[1].stderr
    runs[0].client("stop")
    assert runs[0].wait(143).metrics.hook_calls() == 10


def test_no_progress_fails_the_attempt_and_blames_nobody(start):
    stall = {"no_progress": {"warn_after": "4s", "fail_after": "4s"}}
    run = start(preloaded("changing.py", "all_hang"), 2, stall=stall).wait(1)
    assert run.metrics.hook_calls() == 10
    cause = run.report["root_cause"]
    assert (cause["kind"], cause["certain"]) == ("no_progress", False)
    assert re.search(r"The script is at changing.py:\d+ on rank 0, rank 1", cause["detail"])


def test_stacks_say_which_ranks_cannot_answer(start):
    run = start(["sleep", "600"], 2)
    run.pid_of(1)
    assert "No answer from ranks 0-1" in run.client("stacks", code=1).stderr


def fail_with(tmp_path, kind, culprit, **more):
    trial = failure_trial(0) | {"kind": kind, "culprit": culprit, "ranks": 2, "hosts": 1}
    trial |= {"parallel": "ddp", "transport": "auto"} | more
    return run_failure(Launcher(tmp_path, None), trial)


def line_with(text):
    lines = (WORKERS / "failing.py").read_text().splitlines()
    return next(f"failing.py:{n}" for n, line in enumerate(lines, 1) if text in line)


def test_a_mismatch_fails_within_5_s_and_says_where_each_rank_is(tmp_path):
    run = fail_with(tmp_path, "extra_barrier", 0)
    since = float(re.search(r"hangs at (\S+)", run.log(0))[1])
    (failed,) = run.events("attempt_failed")
    assert failed["time"] - since < 5
    detail = failed["root_cause"]["detail"]
    assert re.search(r"barrier \(collective \d+ of group default_pg\) on rank 0", detail)
    assert f"{line_with('.backward()')} on rank 1" in detail


def test_a_collective_that_another_thread_is_yet_to_launch_is_no_mismatch(start):
    run = start(preloaded("late_thread.py"), 2).wait()
    assert run.metrics.hook_calls() > 0
    assert run.events("stall_started") == []


def test_an_evaluation_through_the_wrapper_is_told_how_to_avoid_it(tmp_path):
    cause = fail_with(tmp_path, "evaluation_through_ddp", 0).report["root_cause"]
    assert (cause["kind"], cause["rank"]) == ("mismatch", 0)
    assert "Call model.module instead" in cause["detail"]


def test_an_exception_that_a_finally_hides_is_in_the_verdict_and_the_stacks(tmp_path):
    run = fail_with(tmp_path, "barrier_in_finally", 1)
    assert "On rank 1 it has raised ValueError: a bad sample" in run.stderr
    stack = (run.path / "logs" / "attempt-0" / "rank-1.stack").read_text()
    assert "It is handling ValueError: a bad sample" in stack


def test_a_rank_that_hangs_before_init_process_group_saves_its_stack(tmp_path):
    run = fail_with(tmp_path, "hang_before_init", 1)
    assert "has not reached init_process_group" in run.report["root_cause"]["detail"]
    assert "in hang" in (run.path / "logs" / "attempt-0" / "rank-1.stack").read_text()


def test_with_two_ranks_and_no_evidence_ddpd_says_that_it_cannot_tell(tmp_path):
    cause = fail_with(tmp_path, "different_sizes", 0).report["root_cause"]
    assert (cause["kind"], cause["certain"]) == ("mismatch", False)
    assert "ddpd cannot tell" in cause["detail"]


def test_a_victim_that_is_slow_to_exit_is_stopped_at_once(start):
    """The culprit's wrapper outlives it, so the victim always begins to fail first."""
    trial = failure_trial(0) | {"kind": "killed", "culprit": 1, "parallel": "ddp", "lingers": True}
    wrapper = '"$@"; code=$?; sleep 1; exit $code'
    command = ["bash", "-c", wrapper, "bash", *preloaded(WORKERS / "failing.py", json.dumps(trial))]
    run = start(command, 2).wait(137)
    assert run.metrics.hook_calls() > 0
    assert run.report["root_cause"]["rank"] == 1
    exits = {event["rank"]: event["time"] for event in run.events("process_exited")}
    assert exits["0"] - exits["1"] < 4  # half of the time that ddpd would wait for a culprit
