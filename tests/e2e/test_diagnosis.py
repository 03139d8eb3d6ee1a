"""Finding stragglers and stuck ranks, on one host and on two."""

import json
import os
import re
import signal
import time

import pytest

from harness import ddpd, named, preloaded, script, wait_for
from idle_worker import cause_of

HOOKS = {
    "shm": {"name": "allreduce", "transport": "shm"},
    "gloo": {"name": "allreduce", "transport": "process_group"},
    "rpc": {"name": "rpc"},
}


@pytest.fixture
def troubled(request, start):
    """Starts scripts/troubled.py on three ranks, and returns each host's run."""

    def begin(hosts, trouble, ranks=3, **keys):
        launch = script if trouble.get("stuck") == "stop" else preloaded
        command = launch("troubled.py", json.dumps(trouble))
        if hosts == 1:
            return [start(command, ranks, **keys)]
        start_node = request.getfixturevalue("start_node")
        return [start_node(n, command, count, **keys) for n, count in enumerate([ranks - 1, 1])]

    return begin


def report_of(runs, code=0):
    assert all(run.wait(code).metrics.hook_calls() > 0 for run in runs)
    return runs[0].report


@pytest.mark.parametrize(
    ("hosts", "hook", "rank", "phase", "busy"),
    [
        (1, "shm", 2, "rest", True),
        (2, "gloo", 0, "forward", True),
        (2, "rpc", 2, "backward", False),
    ],
)
def test_the_slow_rank_is_named_with_its_phase(troubled, hosts, hook, rank, phase, busy):
    trouble = {"rank": rank, "slow": phase, "by": 0.6, "pace": 0.02, "busy": busy, "steps": 20}
    runs = troubled(hosts, trouble, hook=HOOKS[hook], metrics={"listen": 0, "per_bucket": True})
    report = report_of(runs)
    assert report["stragglers"] == [rank]
    (details,) = report["straggler_details"]
    assert (details["phase"], details["excess"]) == (phase, pytest.approx(0.036, rel=0.3))
    times = report["step_time"]["ranks"]
    assert times[str(rank)]["late_rank"] < 0.02 < times["1"]["late_rank"]
    host = " on gpu0" + str(1 + rank // 2) if hosts == 2 else ""
    assert f"Rank {rank}{host}" in ddpd("report", runs[0].path).stdout.split("\n\n")[0]
    buckets = runs[0].metrics.select("ddpd_bucket_duration_seconds_count", rank=0)
    assert len(buckets) > 1
    assert sum(count for _, count in buckets) == runs[0].metrics.hook_calls(rank=0)
    assert report["bytes_per_second"] > 0


def stuck_since(run, rank):
    run.wait_for_log("stuck at", [rank])
    return float(re.search(r"stuck at (\S+)", run.log(rank))[1])


def stalls_after(run, since):
    """On a busy machine, ranks may have waited for one another at start-up too."""
    return [event for event in run.events("stall_started") if event["time"] > since]


def stack_of(run, rank):
    file = run.path / "logs" / "attempt-0" / f"rank-{rank}.stack"
    return wait_for(lambda: file.exists() and file.read_text(), f"rank {rank}'s stack")


@pytest.mark.parametrize(
    ("hosts", "how", "rank", "words"),
    [
        (1, "sleep", 2, "has not reached step 5, bucket 0."),
        (2, "stop", 0, "has not reached step 5, bucket 0: it is stopped"),
        (2, "gil", 2, "has not reached step 5, bucket 0."),
    ],
)
def test_a_stuck_rank_is_named_in_time_and_fails_the_attempt(troubled, hosts, how, rank, words):
    keys = {"stall": {"warn_after": "2s", "fail_after": "4s"}, "stop_grace": "1s"}
    runs = troubled(hosts, {"rank": rank, "stuck": how, "busy": True}, **keys)
    since = stuck_since(runs[0], rank)
    for run in runs:
        event = wait_for(lambda run=run: stalls_after(run, since), "the warning")[0]
        assert (event["ranks"], event["in_ddp"]) == ([str(rank)], True)
        assert words in event["detail"]
        assert 1.5 < event["time"] - since < 2 + 2
    page = runs[-1].scrape() if hosts == 1 else None
    assert (
        not page
        or page.sum("ddpd_worker_stalled") == page.sum("ddpd_worker_stalled", rank=rank) == 1
    )
    assert "troubled.py" in stack_of(runs[0], (rank + 1) % 3)
    assert report_of(runs, 1)["attempts"] == 1
    assert all(
        cause_of(run, "kind", "rank") == ("stall", rank) and words in run.stderr for run in runs
    )
    if how == "sleep":
        assert "in stuck_here" in stack_of(runs[0], rank)
    if how == "gil":
        assert "in get_stuck" in runs[0].log(rank)


def test_a_stopped_rank_0_is_named_while_a_switch_waits_for_its_store(troubled):
    keys = {"stall": {"warn_after": "2s", "fail_after": "2s"}, "stop_grace": 0}
    runs = troubled(2, {"rank": 0, "stuck": "stop", "pace": 0.4}, 2, **keys)
    stuck_since(runs[0], 0)
    runs[1].client("switch-hook", "hybrid", code=1)
    assert report_of(runs, 1)["attempts"] == 1
    assert cause_of(runs[0], "kind", "rank") == ("stall", 0)


def test_a_stall_that_ends_is_forgotten_and_a_frozen_server_is_named(troubled):
    keys = {"hook": "rpc", "stall": {"warn_after": "1s"}}
    (run,) = troubled(1, {"rank": 1, "stuck": "sleep", "reentrant": True}, 2, **keys)
    stuck_since(run, 1)
    wait_for(lambda: "has not reached step 5" in run.client("status").stdout, "the status")
    assert re.search(r"(?m)^  1 .* STUCK$", run.client("status", "job").stdout)
    assert run.scrape().sum("ddpd_job_stalled") == 1
    (server,) = named(run.descendants(), "server")
    os.kill(server.pid, signal.SIGSTOP)
    (run.folder / "go").touch()
    wait_for(lambda: "server 0 on" in run.stderr, "the server to be named")
    os.kill(server.pid, signal.SIGCONT)
    assert "server 0 on" in report_of([run])["last_stall"]
    assert run.metrics.sum("ddpd_job_stalled") == 0


def test_the_scripts_barrier_gets_only_a_warning(troubled):
    stall = {"warn_after": "1s", "fail_after": "1s"}
    (run,) = troubled(1, {"rank": 0, "stuck": "barrier"}, 2, stall=stall)
    since = stuck_since(run, 0)
    wait_for(
        lambda: "a long wait: rank 0 on" in run.stderr and run.events("stall_started"),
        "the warning",
    )
    wait_for(lambda: time.time() > since + 4, "the time in which a stall would have failed")
    assert run.scrape().sum("ddpd_job_stalled") == 0
    (run.folder / "go").touch()
    assert report_of([run])["root_cause"] is None
    assert run.metrics.sum("ddpd_comm_wait_seconds_total", rank=1, source="script") > 3.5


def test_the_scripts_barrier_fails_the_attempt_if_the_job_asks_for_that(troubled):
    stall = {"warn_after": "3s", "fail_after": "3s", "include_script": True}
    runs = troubled(2, {"rank": 1, "stuck": "barrier"}, 2, stall=stall, stop_grace=0)
    assert report_of(runs, 1)["attempts"] == 1
    assert all(cause_of(run, "kind", "rank") == ("stall", 1) for run in runs)
    assert runs[1].events("stall_started")[-1]["in_ddp"] is False
    assert "rank 1 on" in runs[0].report["last_stall"]


def test_a_pause_of_all_is_no_stall_and_a_healthy_run_names_nobody(troubled):
    trouble = {"stuck": "pause", "listener": True, "pace": 0.02, "steps": 20}
    (run,) = troubled(1, trouble, 2, stall={"warn_after": "2s"})
    report = report_of([run])
    assert (report["stragglers"], report["last_stall"]) == ([], None)
    assert "No rank is slower than the others." in run.stderr
    # Only start-up may have waited that long.
    (ended,) = run.events("job_ended")
    assert [e for e in run.events("stall_started") if e["time"] >= ended["time"] - 4] == []
