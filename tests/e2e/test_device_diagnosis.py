"""Stragglers and stalls on the simulated accelerator, where hosts run ahead of their devices."""

import pytest

from harness import wait_for
from simulated import KINDS, results_in

SCRIPT = "device_paced.py"
pytestmark = pytest.mark.parametrize("kind", KINDS)


def report_of(simulate, kind, **argument):
    run = simulate(kind, SCRIPT, {"steps": 20} | argument).wait()
    assert run.metrics.hook_calls(rank=0) == 1 + 22 * 4
    return run.report


def busy_ratio(report):
    """Returns the last rank's busy time over the first's, by their devices' clocks alone."""
    first, last = (
        sum(rank[part] for part in ("forward", "backward", "rest"))
        for rank in report["step_time"]["ranks"].values()
    )
    return last / first


def test_a_device_that_is_20_percent_slower_is_named(simulate, kind):
    settings = {"collective_seconds": 0.002}
    report = report_of(simulate, kind, settings=settings, last={"settings": {"slowdown": 1.2}})
    [slow] = report["straggler_details"]
    assert (slow["rank"], slow["phase"]) == (1, "backward")
    assert slow["ratio"] == pytest.approx(0.2, abs=0.03)


def test_it_is_named_although_waiting_collectives_slow_the_others_backward(simulate, kind):
    last = {"settings": {"slowdown": 1.2, "contention": 1}}
    report = report_of(simulate, kind, settings={"contention": 1.3}, last=last)
    [slow] = report["straggler_details"]
    assert (slow["rank"], slow["ratio"]) == (1, pytest.approx(0.2, abs=0.03))
    assert "its forward passes take" in " ".join(report["verdict"])


def launch_bound(simulate, kind, slower_by):
    last = {"launch": 0.02 * slower_by, "settings": {"host_lateness": 1}}
    return report_of(simulate, kind, launch=0.02, optimizer=0, head_start=0, last=last)


def test_a_host_that_is_1_percent_slower_in_a_launch_bound_job_is_not_named(simulate, kind):
    report = launch_bound(simulate, kind, 1.01)
    assert busy_ratio(report) > 1.5
    assert report["stragglers"] == []


def test_a_host_that_is_much_slower_is_named(simulate, kind):
    assert launch_bound(simulate, kind, 1.6)["stragglers"] == [1]


def test_a_slow_loader_is_named_although_the_other_hosts_wait_in_item(simulate, kind):
    report = report_of(simulate, kind, reads_loss=True, head_start=0, last={"load": 0.1})
    assert [(slow["rank"], slow["phase"]) for slow in report["straggler_details"]] == [(1, "rest")]


def stalled(simulate, kind, stuck, fail_after="4s", **argument):
    argument |= {"steps": 6, "head_start": 0.5, "last": {"stuck": stuck}}
    stall = {"warn_after": "3s", "fail_after": fail_after}
    return simulate(kind, SCRIPT, argument, 3, stall=stall, stop_grace="1s")


def assert_blames_rank_2(run, exit_code=1):
    cause = run.wait(exit_code).report["root_cause"]
    assert (cause["kind"], cause["rank"]) == ("stall", 2)
    assert cause["detail"].count("in the reduction of gradients: rank 0, rank 1") == 1
    assert run.metrics.hook_calls(rank=2) >= 4
    return cause["detail"]


@pytest.mark.parametrize("stuck", ["host", "device"])
def test_a_rank_that_never_arrives_is_named_while_the_other_hosts_have_run_ahead(
    simulate, kind, stuck
):
    run = stalled(simulate, kind, stuck)
    assert "has not reached step 5, bucket 0" in assert_blames_rank_2(run)
    assert (run.folder / "ran-ahead-0").exists()


def test_it_is_named_while_the_others_wait_in_item_and_their_drivers_block(simulate, kind):
    assert_blames_rank_2(
        stalled(simulate, kind, "host", reads_loss=True, settings={"queries_block": 1})
    )


def test_if_no_driver_answers_the_stall_is_reported_and_nobody_is_blamed(simulate, kind):
    run = stalled(simulate, kind, "device", reads_loss=True, settings={"queries_block": 1})
    assert "ddpd cannot tell which rank is stuck" in run.wait(1).report["root_cause"]["detail"]
    assert run.metrics.hook_calls() > 0


def test_the_stuck_rank_is_blamed_when_a_watchdog_aborts_one_that_waits(simulate, kind):
    run = stalled(simulate, kind, "host", fail_after="never")
    wait_for(lambda: "stalled: rank 2" in run.stderr, "the stall")
    (run.folder / "abort-0").touch()
    assert "Then rank 0 failed with exit code 134" in assert_blames_rank_2(run, 134)


def test_reading_the_stacks_makes_no_context_on_another_device(simulate, kind):
    run = simulate(kind, "device_garbage.py", None)
    run.wait_for_log("waits", range(2))
    assert "in descend" in run.client("stacks").stdout
    (run.folder / "go").touch()
    assert run.wait().metrics.hook_calls() > 0
    assert results_in(run.folder, 2) == [{}, {}]
