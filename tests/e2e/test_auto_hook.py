"""`hook: auto` on real workers. tests/daemon/hook_tuner_test.cpp has its decisions in detail."""

import json
import os
import signal

import pytest

from harness import (
    ROOT,
    RunFolder,
    call,
    ddpd,
    preloaded,
    require,
    script,
    some,
    standbys,
    wait_for,
)
from parallel_jobs import command as without_ddp

TRAINER = ["ddpd-trainer", "--steps", "1000000000"]
LOSSY = {"name": "auto", "allow": ["int8"]}
# The trainer's gradients take 60 ms on this link, and a quarter of that under int8. All else in a
# step takes a few milliseconds, so no noise changes the winner.
SLOW = "40mbit"
ON_ITS_HOST = """
export MASTER_ADDR=10.9.0.1 GLOO_SOCKET_IFNAME=wire
exec ip netns exec "host$((RANK % 2))" "$@"
"""
ACROSS_THE_LINK = ["sh", "-c", ON_ITS_HOST, "sh", *TRAINER]


@pytest.fixture
def slow_link():
    """The `popen` argument for a daemon whose ranks run ACROSS_THE_LINK."""
    require("ip", "tc", root=True)
    return {"prefix": [ROOT / "benchmarks" / "two-hosts", SLOW]}


def wait_for_state(run, state, after=0):
    """Returns the first event of that state, among those from number `after` on."""

    def find():
        return [event for event in run.events("auto_changed")[after:] if event["state"] == state]

    return wait_for(find, f"hook auto to be {state}")[0]


def switches(run):
    return [event["hook"] for event in run.events("hook_switched")]


def status_of(daemon):
    return json.loads(daemon.client("status", "--json").stdout)["jobs"][-1]


def wait_for_training(daemon, hook, steps=30):
    def count():
        return min((rank["steps"] for rank in status_of(daemon).get("ranks", [])), default=0)

    wait_for(lambda: status_of(daemon)["hook"] == hook, hook)
    before = count()
    wait_for(lambda: count() > before + steps, "training")


def stopped(run):
    run.client("stop")
    return run.wait(143)


def test_on_one_host_it_tries_nothing_and_gives_way_to_a_users_switch(start):
    run = start(TRAINER, 2, hook=LOSSY)
    assert "only through shared memory" in wait_for_state(run, "settled")["detail"]
    assert "allreduce (auto: settled)" in run.client("status").stdout
    assert "in force already" in run.client("switch-hook", json.dumps(LOSSY)).stdout
    assert switches(run) == []

    assert "hook auto is now off" in run.client("switch-hook", "bf16").stdout
    wait_for(lambda: "hook auto is off, since hook bf16" in run.stderr, "the end of tuning")
    wait_for_training(run, "bf16")
    seen = len(run.events("auto_changed"))
    run.edit(hook="auto")
    run.client("reload")
    assert wait_for_state(run, "settled", seen)["requested"] == "auto"
    assert switches(stopped(run)) == ["bf16", "allreduce"]
    assert run.metrics.hook_labels("hook") == {"allreduce", "bf16"}
    assert run.stderr.count("hook: allreduce\n") == 2
    assert "hook auto keeps allreduce" in ddpd("report", run.path).stdout


def test_the_report_of_a_short_run_says_that_nothing_was_chosen(start):
    run = start(["ddpd-trainer", "--steps", "3"], 2, hook="auto").wait()
    assert "ended while hook auto was still measuring" in ddpd("report", run.path).stdout
    assert run.metrics.hook_labels("hook") == {"allreduce"}


def test_with_two_ranks_on_each_host_it_keeps_two_levels_over_the_process_group(start, slow_link):
    run = start(ACROSS_THE_LINK, 4, slow_link, hook="auto")
    chosen = wait_for_state(run, "settled")
    assert chosen["choice"] == "allreduce"
    tried = [trial["hook"] for trial in chosen["trials"]]
    assert tried == ["allreduce", "{name: allreduce, transport: process_group}"]
    ops = stopped(run).metrics.hook_labels("op")
    assert ops == {"two_level_dense_allreduce", "gloo_dense_allreduce"}


def test_it_chooses_within_max_error_and_holds_its_choice_after_a_restart_and_a_requeue(
    start, slow_link, tmp_path
):
    hook = {"name": "auto", "allow": ["int8", {"name": "powersgd", "rank": 1}], "max_error": 0.05}
    keys = {"hook": hook, "restart": {"max": 1, "backoff": 0}, "runs_dir": str(tmp_path / "runs")}
    run = start(ACROSS_THE_LINK, 2, slow_link | {"env": {"SLURM_JOB_ID": "7"}}, **keys)
    chosen = wait_for_state(run, "settled")
    assert (chosen["choice"], chosen["banned"]) == ("int8", ["{name: powersgd, rank: 1}"])
    exact, compressed = chosen["trials"]
    assert exact["compression_error_ratio"] is None
    assert 0 < compressed["compression_error_ratio"] < 0.05
    wait_for_training(run, "int8", 5)
    assert switches(run) == ["int8", "powersgd", "allreduce", "int8"]
    assert "For the job file: hook: int8\n" in run.stderr
    assert "has passed max_error" in run.stderr
    assert "the switch drops" not in run.stderr

    os.kill(run.pid_of(1), signal.SIGKILL)
    wait_for(lambda: len(run.events("attempt_started")) == 2, "the restart")
    wait_for_training(run, "int8")
    restart = stopped(run).events("attempt_started")[1]["elapsed"]
    assert not [event for event in run.events("hook_switched") if event["elapsed"] > restart]
    assert run.metrics.hook_labels("hook") == {"allreduce", "int8", "powersgd"}
    assert (run.report["hook"], run.report["auto"]["choice"]) == ("int8", "int8")

    requeued = {"env": {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "1"}}
    again = start(ACROSS_THE_LINK, 2, slow_link | requeued, **keys)
    assert again.address
    wait_for_training(again, "int8")
    assert stopped(again).metrics.hook_labels("hook") == {"int8"}
    assert "continues with its earlier choice, int8" in again.stderr
    assert again.report["auto"]["banned"] == chosen["banned"]


def test_a_trial_leaves_the_standbys_alone(start):
    run = start(script("through_gloo.py"), 2, restart={"max": 1, "standby": True})
    wait_for(lambda: run.scrape().hook_calls() > 0, "training")
    before = standbys(run, 2)
    run.client("switch-hook", "{name: auto, allow: bf16, max_error: 1e-9}")
    assert wait_for_state(run, "settled")["banned"] == ["bf16"]
    assert switches(run) == ["bf16", "allreduce"]
    assert set(standbys(run, 2)) == set(before)
    assert stopped(run).metrics.hook_labels("hook") == {"allreduce", "bf16"}


def test_a_service_resumes_the_job_as_auto_with_its_choice(serve, slow_link):
    job = {"command": ACROSS_THE_LINK, "workers_per_node": 2, "restart": {"max": 1}}
    service = serve({"job": job}, popen=slow_link, slots={"workers": 2})
    service.wait_for_state("job", "running")
    run = RunFolder(wait_for(lambda: service.job("job")["run"], "its folder"))
    assert "switched to hook auto" in service.client("switch-hook", json.dumps(LOSSY)).stdout
    assert wait_for_state(run, "settled")["choice"] == "int8"
    assert json.loads(service.state_file(1).read_text())["hook"] == "auto"
    service.process.terminate()
    service.wait()

    service = serve(like=service, popen=slow_link)
    wait_for(lambda: len(run.events("attempt_started")) == 2, "the resumption")
    wait_for_training(service, "int8")
    assert service.job("job")["auto"]["state"] == "settled"
    service.client("stop", "job")
    assert run.metrics.hook_labels("hook") == {"int8"}


def test_two_nodes_look_again_when_their_link_changes_and_a_new_node_0_continues(
    start_node, network
):
    def set_link(*qdisc, check=True):
        for host in network.hosts:
            host.run("tc", "qdisc", *qdisc, check=check)

    require("tc")
    tbf = ["replace", "dev", "wire", "root", "tbf", "burst", "8kb", "latency", "200ms", "rate"]
    keys = {"hook": LOSSY, "restart": {"max": 1, "backoff": 0}}
    try:
        set_link(*tbf, SLOW)
        first, second = (start_node(node, TRAINER, **keys) for node in (0, 1))
        assert wait_for_state(second, "settled")["choice"] == "int8"
        wait_for_training(second, "int8", 5)
        first.close()
        replacement = start_node(0, TRAINER, **keys)
        wait_for(lambda: len(second.events("attempt_started")) == 2, "the restart")
        wait_for_training(second, "int8")
        assert switches(second) == ["int8", "allreduce", "int8"]
        seen = len(second.events("auto_changed"))
    finally:
        set_link("delete", "dev", "wire", "root", check=False)
    assert "has gone from" in wait_for_state(second, "trying", seen)["detail"]
    wait_for_state(second, "settled", seen)
    stopped(second)
    assert replacement.wait(143).metrics.hook_labels("hook") == {"allreduce", "int8"}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (lambda: preloaded("steady.py", "--own-hook"), "which is the script's own"),
        (lambda: without_ddp(steps=10**6), "trains a model without DDP"),
    ],
    ids=["own_hook", "fsdp"],
)
def test_a_job_that_cannot_switch_goes_on_and_says_so_once(start, command, reason):
    run = start(command(), 2, hook=LOSSY, stop_grace=0)
    assert reason in wait_for_state(run, "blocked")["detail"]
    wait_for_training(run, "allreduce", 10)
    assert stopped(run).stderr.count("hook auto tries nothing") == 1
    assert switches(run) == []
    assert run.metrics.hook_calls() + run.metrics.sum("ddpd_collective_bytes_total") > 0


def test_it_needs_no_native_hooks(start, without_native_hooks):
    run = start(script("steady.py"), 2, without_native_hooks, hook=LOSSY, stop_grace=0)
    assert "has no native hooks" in wait_for_state(run, "blocked")["detail"]
    assert stopped(run).metrics.hook_labels("hook") == {"allreduce"}


def test_a_job_that_cannot_switch_refuses_to_switch_to_auto(start):
    run = start(preloaded("steady.py", "--own-hook"), 2, stop_grace=0)
    wait_for(lambda: run.scrape().hook_calls(hook="script:allreduce_hook"), "training")
    assert "the script's own" in run.client("switch-hook", "auto", code=1).stderr
    assert status_of(run)["auto"] is None


def test_check_shows_the_candidates_and_the_manual_has_the_options(tmp_path):
    (tmp_path / "job.yaml").write_text("command: sh\nhook: auto")
    shown = ddpd("check", tmp_path / "job.yaml", "--set", "hook.allow=[int8, bf16]").stdout
    assert "process_group}, bf16, int8; lossy, at any compression error" in shown
    manual = (ROOT / "docs" / "auto.md").read_text()
    for line in some(ddpd("hooks").stdout.split("`auto`")[1].splitlines()[1:]):
        assert f"`{line.split()[0].rstrip(':')}`" in manual


def test_compare_has_a_default_list(tmp_path):
    words = ["--nproc-per-node=2", "--steps=5", "--json", "--no-python", *TRAINER]
    trials = json.loads(call("ddpd", "compare", *words, cwd=tmp_path))["trials"]
    assert [trial["hook"] for trial in trials] == ["allreduce", "bf16", "int8", "powersgd", "noop"]
    assert not any(trial["failure"] for trial in trials)
    assert "cannot have auto" in ddpd("compare", "--hooks=auto", *words, cwd=tmp_path).stderr
