"""Jobs on two hosts, without SLURM. test_rendezvous.py has how their nodes meet."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from harness import (
    BUILD,
    RunFolder,
    Service,
    ddpd,
    is_alive,
    script,
    shell,
    wait_all,
    wait_for,
)
from hosts import QUICK
from idle_worker import IDLER, cause_of, column, variables_of
from steady import finish_as_plain_ddp_would, pause, wait_for_steps

AT_ONCE = {"max": 1, "backoff": 0}


def hook_calls_of(node):
    """By way of the control socket, since the metrics port is in the host's namespace."""
    (job,) = json.loads(node.client("status", "--json").stdout)["jobs"]
    return sum(rank["buckets"] for rank in job["ranks"])


def test_workers_get_torchruns_variables_and_one_run_folder(start_node, tmp_path, network):
    second = start_node(1, IDLER, 1, role="eval")
    first = start_node(0, IDLER, 2)
    rows = variables_of(first, range(3))
    names = "RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE", "ROLE_RANK", "ROLE_WORLD_SIZE"
    assert column(rows, *names) == ["0 0 0 2 0 2", "1 1 0 2 1 2", "2 0 1 1 0 1"]
    shared = "WORLD_SIZE", "GROUP_WORLD_SIZE", "MASTER_ADDR", "GLOO_SOCKET_IFNAME"
    assert set(column(rows, *shared)) == {f"3 2 {network.hosts[0].address} wire"}
    assert len(set(column(rows, "MASTER_PORT", "TORCHELASTIC_RUN_ID"))) == 1
    (status,) = json.loads(second.client("status", "--json").stdout)["jobs"]
    assert (status["node"], status["nodes"], status["world_size"]) == (1, 2, 3)
    assert '"RANK": "2"' in second.client("logs", "--rank", 2).stdout

    # A node whose workers are done waits for the others.
    (tmp_path / "exit-2-0").write_text("0")
    wait_for(lambda: second.events("process_exited"), "rank 2 to exit")
    assert second.process.poll() is None
    (tmp_path / "go").touch()
    wait_all([first, second])
    assert len(list((tmp_path / "runs").iterdir())) == 2
    assert (first.report["nodes"], first.report["missing_nodes"]) == (2, [])
    assert second.metrics.sum("ddpd_job_info", world_size=3) == 1


def test_nodes_without_a_rank_get_one_and_ipv6_works(start_node, tmp_path, network):
    for number, host in enumerate(network.hosts):
        host.run("ip", "address", "replace", f"fd09::{number + 1}/64", "dev", "wire", "nodad")
    meeting = {"node_rank": None, "endpoint": "[fd09::2]:1234"}
    command = "ddpd-trainer --steps 3"
    nodes = [start_node(1 - host, command, 1, meeting, host, hook="rpc") for host in (0, 1)]
    wait_all(nodes)
    assert [node.events("job_started")[0]["host"] for node in nodes] == ["gpu01", "gpu02"]
    assert all(node.metrics.hook_calls(op="rpc_dense") >= 3 for node in nodes)


def test_the_nodes_share_one_budget_and_one_root_cause(start_node, tmp_path):
    nodes = [start_node(n, IDLER, 2, restart={"max": 2, "backoff": 0}) for n in (0, 1)]
    ports = set()
    for attempt, rank in enumerate([3, 0, 2]):
        rows = variables_of(nodes[0], range(4), attempt)
        assert column(rows, "RANK", "GROUP_RANK") == ["0 0", "1 0", "2 1", "3 1"]
        ports.add(rows[0]["MASTER_PORT"])
        (tmp_path / f"exit-{rank}-{attempt}").write_text(f"{10 + attempt} last words")
    wait_all(nodes, 12)
    assert len(ports) > 1
    for node in nodes:
        causes = [event["root_cause"] for event in node.events("attempt_failed")]
        found = [(cause["rank"], cause["host"], cause["last_lines"][-1]) for cause in causes]
        assert found == [(r, f"gpu0{r // 2 + 1}", "last words") for r in (3, 0, 2)]
        assert node.metrics.sum("ddpd_job_restarts_total") == 2


@pytest.mark.parametrize(("code", "blamed"), [(5, (1, 5, [])), (0, (0, 1, [1]))])
def test_a_victim_that_exits_first_is_not_blamed(start_node, tmp_path, code, blamed):
    nodes = [start_node(n, IDLER) for n in (0, 1)]
    variables_of(nodes[0], range(2))
    (tmp_path / "exit-0-0").write_text("1 Connection closed by peer")
    wait_for(lambda: nodes[0].events("process_exited"), "the victim")
    (tmp_path / "exit-1-0").write_text(str(code))
    wait_all(nodes, blamed[1])
    assert cause_of(nodes[1], "rank", "exit_code", "left_early") == blamed


@pytest.mark.parametrize("lost", [0, 1])
def test_a_killed_daemon_ends_the_job_everywhere(start_node, lost):
    nodes = [start_node(n, IDLER, 1, QUICK) for n in (0, 1)]
    variables_of(nodes[0], range(2))
    processes = [process for node in nodes for process in node.descendants()]
    assert {node.pid_of(rank) for rank, node in enumerate(nodes)} <= {p.pid for p in processes}
    nodes[lost].close()
    nodes[1 - lost].wait(1)
    assert cause_of(nodes[1 - lost]) == ("node_lost", lost, f"gpu0{lost + 1}")
    wait_for(lambda: not any(map(is_alive, processes)), "all processes to end")


@pytest.mark.parametrize("lost", [0, 1])
def test_a_daemon_that_rejoins_continues_the_jobs_attempt_count(start_node, tmp_path, lost):
    nodes = [start_node(n, IDLER, 1, QUICK, restart=AT_ONCE) for n in (0, 1)]
    variables_of(nodes[0], range(2))
    nodes[lost].close()
    nodes[lost] = start_node(lost, IDLER, 1, QUICK, restart=AT_ONCE)
    assert column(variables_of(nodes[0], range(2), 1), "GROUP_RANK") == ["0", "1"]
    (tmp_path / "exit-1-1").write_text("7")
    wait_all(nodes, 7)
    assert len(list((tmp_path / "runs").iterdir())) == 2
    assert nodes[0].report["attempts"] == 2


@pytest.mark.parametrize("lost", [0, 1])
def test_a_daemon_that_rejoins_continues_the_runs_measurements_steps_and_time(
    start_node, tmp_path, lost
):
    def stored(node):
        return json.loads((nodes[node].node / "measurements.json").read_text())

    first = "exec ddpd-trainer --steps 1000000000 --batch 2"
    command = shell(f'[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] || {first}; ddpd-trainer --steps 9')
    nodes = [start_node(n, command, 1, QUICK, restart=AT_ONCE) for n in (0, 1)]
    # Of the files of one save, this is written last.
    wait_for((nodes[lost].node / "metrics.prom").exists, "the first save, after 10 s")
    saved = nodes[lost].metrics.hook_calls()
    wait_for(lambda: hook_calls_of(nodes[lost]) > saved + 20, "steps that are not saved")
    nodes[lost].close()
    nodes[lost] = start_node(lost, command, 1, QUICK, restart=AT_ONCE)
    wait_all(nodes)

    histograms = stored(lost)["workers"][0]["histograms"]
    calls = [h["buckets"] for h in histograms if h["metric"] == "ddpd_hook_duration_seconds"]
    assert sum(count for buckets in calls for _, count in buckets) > saved > 20
    restarts = [node.events("attempt_started")[-1] for node in nodes]
    assert restarts[0]["steps"] == restarts[1]["steps"] > 20
    assert min(event["elapsed"] for event in restarts) > 10
    assert nodes[0].report["seconds"] > 10


@pytest.mark.parametrize("other", ["sleep 600", "true"], ids=["has_no_model", "has_finished"])
def test_a_node_that_trains_no_model_does_not_hold_up_a_switch(start_node, other):
    alone = "WORLD_SIZE=1 exec ddpd-trainer --steps 1000000000 --batch 2"
    nodes = [start_node(n, shell(f'[ "$RANK" = 1 ] || {alone}; {other}')) for n in (0, 1)]
    assert nodes[0].address
    wait_for(lambda: hook_calls_of(nodes[0]) > 0, "training")
    nodes[1].client("switch-hook", "fp16", "--timeout", "20s")
    wait_for(lambda: "switched to hook fp16" in nodes[0].stderr, "the first step under it")
    calls = hook_calls_of(nodes[0])
    wait_for(lambda: hook_calls_of(nodes[0]) > calls, "more steps")
    nodes[0].client("stop")
    assert nodes[0].metrics.hook_calls(hook="fp16") > 0


def test_a_partition_restarts_the_job_once_it_heals_and_then_ends_it(start_node, network):
    nodes = [start_node(n, IDLER, 1, QUICK, restart=AT_ONCE) for n in (0, 1)]
    variables_of(nodes[0], range(2))
    with network.partition():
        wait_for(lambda: all(node.events("attempt_failed") for node in nodes), "both to notice", 15)
    variables_of(nodes[0], range(2), 1)
    with network.partition():
        wait_all(nodes, 1)
    assert cause_of(nodes[0], "kind", "node", "attempt") == ("node_lost", 1, 1)
    assert "node 0 (gpu01) was lost: nothing was heard of it for 2s" in nodes[1].stderr


def test_the_job_outlives_its_stores_process_and_junk_in_the_store(start_node, tmp_path, network):
    nodes = [start_node(n, IDLER, 1, QUICK, restart=AT_ONCE) for n in (0, 1)]
    variables_of(nodes[0], range(2))
    (courier,) = [p for p in nodes[0].descendants() if p.name() == "courier"]
    junk = ["[" * 9999, "{}", '["x", 0, 0, {"workers": "a"}]', '["x", 0, 99, null]']
    lines = "".join(f"ddpd-leader {text}\n" for text in junk)
    network.hosts[1].run(courier.exe(), "gpu01", 29400, "x", 10, input=lines)
    wait_for(lambda: "dropping messages" in nodes[0].stderr, "the warning")
    assert not nodes[0].events("attempt_failed")
    courier.kill()
    variables_of(nodes[0], range(2), 1)
    assert cause_of(nodes[0]) == ("node_lost", 0, "gpu01")
    (tmp_path / "go").touch()
    wait_all(nodes)


@pytest.mark.parametrize("asked", [0, 1])
def test_a_stop_on_any_node_stops_all_and_uses_no_restart(start_node, asked):
    nodes = [start_node(n, script("signals.py"), restart=AT_ONCE) for n in (0, 1)]
    nodes[0].wait_for_log("ready", range(2))
    nodes[asked].process.send_signal(signal.SIGINT)
    wait_all(nodes, 128 + signal.SIGINT)
    assert [nodes[0].log(rank) for rank in range(2)] == ["ready\nSIGINT\nsaved\n"] * 2
    assert (nodes[0].report["attempts"], nodes[0].report["root_cause"]) == (1, None)


def test_a_job_that_is_suspended_as_a_whole_loses_no_node(start_node, tmp_path):
    nodes = [start_node(n, IDLER, 1, QUICK) for n in (0, 1)]
    variables_of(nodes[0], range(2))
    processes = [p for node in nodes for p in (node.process, *node.descendants())]
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for process in processes:
            process.send_signal(number)
        time.sleep(2.5)  # longer than lost_after
    (tmp_path / "go").touch()
    wait_all(nodes)


def test_a_warning_that_comes_before_the_nodes_have_met_is_kept(start_node):
    handle = "trap 'echo warned' USR1; ddpd-trainer --steps 2 --batch 2 && sleep 1"
    first = start_node(0, ["bash", "-c", handle])
    assert first.address
    first.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: "once they have a handler" in first.stderr, "the signal")
    wait_all([first, start_node(1, ["bash", "-c", handle])])
    assert [first.log(rank).count("warned") for rank in (0, 1)] == [1, 0]


def test_hooks_switch_at_one_step_on_all_nodes_and_hold_over_a_restart(start_node, tmp_path):
    command = script("steady.py", "--delay", 0.01, "--checkpoints")
    restart = AT_ONCE | {"standby": True}
    nodes = [start_node(n, command, 2 - n, restart=restart) for n in (0, 1)]
    wait_for_steps(tmp_path)
    hooks = ["{name: rpc, servers: 2}", "hybrid", "sparse_rpc", "allreduce"] * 3
    for number, hook in enumerate(hooks):
        assert "at step" in nodes[number % 2].client("switch-hook", hook).stdout
    assert "in force already" in nodes[1].client("switch-hook", "allreduce").stdout
    missing = "{name: python, function: 'no.such:hook'}"
    assert "cannot import" in nodes[0].client("switch-hook", missing, code=1).stderr

    # A frozen daemon holds up no step, though the ranks have begun to vote.
    pause(tmp_path)
    late = nodes[0].client("switch-hook", "hybrid", "--timeout", "0.5s", code=1)
    assert "has not begun a step since, on node" in late.stderr
    nodes[0].edit(hook={"name": "rpc", "servers": 2})
    nodes[0].client("reload")
    nodes[1].process.send_signal(signal.SIGSTOP)
    (tmp_path / "pause").unlink()
    wait_for_steps(tmp_path, 10)
    nodes[1].process.send_signal(signal.SIGCONT)
    wait_for(lambda: all(len(n.events("hook_switched")) == 13 for n in nodes), "the switch")

    def standbys():
        with contextlib.suppress(psutil.NoSuchProcess):
            return [p for p in nodes[1].descendants() if "DDPD_STANDBY" in p.environ()]

    (standby,) = wait_for(standbys, "a standby")
    os.kill(nodes[0].pid_of(1), signal.SIGKILL)
    wait_for(lambda: nodes[1].pid_of(2) == standby.pid, "the standby to take over")
    wait_for_steps(tmp_path, 3)
    (tmp_path / "stop").touch()
    nodes[1].wait()
    finish_as_plain_ddp_would(nodes[0], 3, folder=tmp_path)
    assert cause_of(nodes[1]) == ("signal", 1, "gpu01")
    for number, node in enumerate(nodes):
        assert node.metrics.hook_labels("hook") == {"allreduce", "rpc", "hybrid", "sparse_rpc"}
        assert node.metrics.sum("ddpd_span_duration_seconds_count", rank=f"server-{number}") > 0


def test_the_python_store_proxy_relays_what_the_native_one_does():
    native, twin = (BUILD / "lib" / "ddpd" / name for name in ("courier", "courier.py"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with socket.create_server(("127.0.0.1", 0)) as listening:
        store = ["127.0.0.1", str(listening.getsockname()[1])]
        hosting = [sys.executable, twin, *store, "a", "60", str(listening.fileno())]
        with (
            subprocess.Popen(hosting, pass_fds=[listening.fileno()], **pipes) as a,
            subprocess.Popen([native, *store, "b", "60"], **pipes) as b,
        ):
            a.stdin.write('b {"to": "b"}\n')
            b.stdin.write("a é\n")
            assert [b.stdout.readline() for _ in range(2)] == ["\n", '{"to": "b"}\n']
            assert [a.stdout.readline() for _ in range(2)] == ["\n", "é\n"]
            a.stdin.close()
            assert (a.wait(60), b.wait(60)) == (0, 1)


def test_services_run_a_job_together_and_one_may_be_restarted(tmp_path, network, request):
    def serve(number):
        folder = tmp_path / f"service{number}"
        service = Service(folder, {}, {}, prefix=network.hosts[number].enter)
        request.addfinalizer(service.close)
        return service

    def run_of(number):
        return RunFolder(wait_for(lambda: services[number].job("idler")["run"], "a folder"), number)

    services = [serve(0), serve(1)]
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=gpu01", "--max-restarts=1"]
    for service in services:
        submitted = ddpd("submit", *flags, IDLER[1], env=service.environment, cwd=tmp_path)
        assert submitted.returncode == 0, submitted.stderr
        if service is services[0]:
            service.wait_for_state("idler", "waiting")
    variables_of(run_of(1), [1])
    services[1].process.terminate()
    services[1].wait()
    services[1] = serve(1)
    for number in (0, 1):
        assert variables_of(run_of(number), [number], 1)[0]["WORLD_SIZE"] == "2"
    (tmp_path / "go").touch()
    for service in services:
        service.wait_for_state("idler", "succeeded")
    assert cause_of(run_of(0)) == ("node_lost", 1, "gpu02")
    assert "lacks 1 of the job's 2 nodes" in ddpd("report", run_of(1).path).stdout
