"""Shared memory, Gloo and the parameter servers, when something goes wrong or takes long."""

import os
import re
import signal
import subprocess

import psutil
import pytest

from harness import preloaded, require, script, shell, wait_for

# This worker ignores the daemon's TERM, so only an error in the collective can end it.
ENDLESS = "trap '' TERM; exec ddpd-trainer --workload sparse --steps 100000000"


def training(start, ranks, hook):
    run = start(shell(ENDLESS), ranks, hook=hook, stop_grace="1h")
    wait_for(lambda: run.scrape().hook_calls(rank=0) > 20, "training")
    return run


@pytest.mark.parametrize(
    "hook",
    [
        {"name": "allreduce", "transport": "shm"},
        {"name": "allreduce", "transport": "process_group"},
        {"name": "hybrid"},
        {"name": "fp16", "transport": "process_group"},
        {"name": "int8", "transport": "process_group"},
        {"name": "powersgd", "start_step": 0},
        {"name": "rpc", "servers": 2},
        {"name": "rpc", "transport": "process_group"},
        {"name": "sparse_rpc", "reduce": "on_arrival"},
    ],
    ids=lambda hook: "-".join(map(str, hook.values())),
)
def test_a_killed_rank_is_an_error_on_the_others(start, hook):
    run = training(start, 3, hook)
    os.kill(run.pid_of(1), signal.SIGKILL)
    cause = run.wait(137).report["root_cause"]
    assert (cause["rank"], cause["kind"]) == (1, "signal")
    codes = {event["rank"]: event["exit_code"] for event in run.events("process_exited")}
    assert (codes["0"], codes["2"]) == (1, 1)


@pytest.mark.parametrize("hook", ["allreduce", "int8"])
@pytest.mark.parametrize("killed", [0, 1], ids=["leader", "other"])
def test_with_two_levels_a_killed_rank_is_an_error_on_both_hosts(start, hook, killed):
    require("unshare", root=True)
    command = ["unshare", "--uts", *shell(f'hostname "host$((RANK / 2))"; {ENDLESS}')]
    run = start(command, 4, env={"GLOO_SOCKET_IFNAME": "lo"}, hook=hook, stop_grace="1h")
    wait_for(lambda: run.scrape().hook_calls(op="two_level_dense_allreduce") > 40, "training")
    os.kill(run.pid_of(killed), signal.SIGKILL)
    assert run.wait(137).report["root_cause"]["rank"] == killed
    assert sorted(event["exit_code"] for event in run.events("process_exited")) == [1, 1, 1, 137]


def test_a_cpp_worker_is_not_ended_by_sigpipe(start):
    run = training(start, 2, {"name": "allreduce", "transport": "process_group"})
    os.kill(run.pid_of(0), signal.SIGPIPE)
    calls = run.scrape().hook_calls(rank=0)
    wait_for(lambda: run.scrape().hook_calls(rank=0) > calls + 20, "further steps")


@pytest.mark.parametrize(("server", "transport"), [(0, "shm"), (1, "process_group")])
def test_a_killed_server_is_an_error_on_the_ranks_and_named(start, server, transport):
    run = training(start, 2, {"name": "rpc", "servers": 2, "transport": transport})
    os.kill(run.pid_of(f"server-{server}"), signal.SIGKILL)
    cause = run.wait(137).report["root_cause"]
    assert (cause["rank"], cause["server"]) == (None, server)
    assert re.search(f"server {server} on .* failed first", run.stderr)
    assert run.metrics.sum("ddpd_hook_errors_total", rank=0) > 0


def test_a_dead_peer_is_noticed_although_its_child_holds_its_descriptors(start):
    run = start(script("faults.py", "die_and_leave_a_child"), workers=2).wait(137)
    assert "rank 1 of the model's group has gone" in run.log(0)
    assert run.metrics.hook_labels("op") == {"shm_dense_allreduce"}


@pytest.mark.parametrize("hook", ["allreduce", "rpc"])
def test_the_groups_timeout_holds(start, hook):
    run = start(preloaded("faults.py", "stall"), workers=2, hook=hook).wait(1)
    assert re.search(r"[Tt]imed out.* 3000 ?ms", run.log(0))
    assert run.metrics.hook_calls(rank=0) == 3


def test_servers_survive_an_idle_spell_longer_than_the_groups_timeout(start):
    run = start(preloaded("faults.py", "idle"), workers=2, hook="rpc").wait()
    assert run.metrics.hook_calls(op="rpc_dense", rank=0) == 6


def test_servers_say_who_came_last_and_how_late(start):
    run = start(preloaded("delayed.py", "LateData"), workers=2, hook="rpc").wait()
    span = {"type": "server", "rank": "server-0"}
    arrival, compute, total = (
        run.metrics.mean("ddpd_span_duration_seconds", name=name, **span)
        for name in ("arrival", "compute", "total")
    )
    assert 0 < compute < 0.02 < arrival < total
    assert run.metrics.sum("ddpd_server_last_arrivals_total", last_rank=1) >= 18


def test_batch_mode_is_reproducible_whatever_the_number_of_servers(start):
    command = "ddpd-trainer --workload sparse --steps 50"
    runs = [start(command, 3, hook={"name": "rpc", "servers": n}).wait() for n in (1, 3)]
    assert len({re.search(r"checksum (\S+)", run.log(0))[1] for run in runs}) == 1
    for server in range(3):
        assert runs[1].metrics.sum("ddpd_server_last_arrivals_total", rank=f"server-{server}") >= 50


@pytest.mark.parametrize("hook", ["rpc", "int8"])
def test_memory_does_not_grow_with_the_steps(start, hook):
    run = training(start, 2, {"name": hook})
    watched = psutil.Process(run.pid_of("server-0" if hook == "rpc" else 0))
    sizes = []
    for calls in (1000, 4000):
        wait_for(lambda calls=calls: run.scrape().hook_calls(rank=0) > calls, "more steps", 120)
        sizes.append(watched.memory_info().rss)
    assert sizes[1] - sizes[0] < 3 << 20


def can_unshare():
    return subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(not can_unshare(), reason="making a PID namespace needs root")
def test_ranks_of_one_host_say_that_namespaces_keep_them_from_sharing_memory(start):
    # Each gets its own /dev/shm, as in a container: OpenMP names a file there by its pid.
    train = shell("mount -t tmpfs none /dev/shm && exec ddpd-trainer --steps 5")
    run = start(["unshare", "--pid", "--mount", "--fork", *train], workers=2).wait()
    assert "not shared memory, because the model's ranks are on one host, but" in run.log(0)
    assert run.metrics.hook_labels("op") == {"gloo_dense_allreduce"}


@pytest.mark.skipif(not can_unshare(), reason="making a UTS namespace needs root")
def test_ranks_on_different_hosts_agree_on_gloo_and_shm_is_refused(start):
    renamed = 'hostname "host$RANK" && exec ddpd-trainer --workload sparse --steps 20'
    command, env = ["unshare", "--uts", *shell(renamed)], {"GLOO_SOCKET_IFNAME": "lo"}
    checksums = set()
    for transport in ("auto", "process_group"):
        run = start(command, 3, env=env, hook={"name": "allreduce", "transport": transport}).wait()
        assert run.metrics.hook_labels("op") == {"gloo_dense_allreduce", "gloo_sparse_allreduce"}
        checksums |= set(re.findall(r"checksum (\S+)", run.stdout))
    assert len(checksums) == 1

    assert start(command, 2, env=env, hook="rpc").wait().metrics.hook_calls(op="rpc_sparse") > 0
    run = start(command, 2, env=env, hook={"name": "rpc", "transport": "shm"}).wait(1)
    assert "cannot share memory with a parameter server" in run.stderr

    run = start(command, 2, env=env, hook={"name": "allreduce", "transport": "shm"}).wait(1)
    assert "transport is shm, but the model's ranks are not all on one host" in run.stderr
