"""The workers' store lives until the last worker has ended, as under torchrun, and no longer."""

import os
import signal

import psutil

from harness import DEADLINE, free_port, is_alive, named, script, shell, wait_for

STORE_HOST = "rank-store"


def store_host_after_rank_0(run):
    wait_for(lambda: run.events("process_exited"), "rank 0's end", DEADLINE)
    (host,) = named(run.descendants(), STORE_HOST)
    return host


def test_the_others_go_on_after_rank_0_has_ended(start):
    run = start(script("outlasts_rank_0.py"), workers=3)
    host = store_host_after_rank_0(run)
    for number in (signal.SIGTERM, signal.SIGUSR1):  # as a batch system sends to every process
        host.send_signal(number)
    (run.folder / "go").touch()
    assert run.wait().metrics.hook_calls(op="shm_dense_allreduce") == 2
    wait_for(lambda: not is_alive(host), "the store's end", 5)


def test_another_node_goes_on_after_node_0s_worker_has_ended(start_node, tmp_path):
    nodes = [start_node(node, script("outlasts_rank_0.py")) for node in (0, 1)]
    store_host_after_rank_0(nodes[0])
    (tmp_path / "go").touch()
    assert [node.wait().metrics.hook_calls() for node in nodes] == [0, 1]


def test_a_script_may_init_its_process_group_again_and_so_may_the_next_script(start):
    both = shell('"$@" && "$@"')
    run = start([*both, "bash", *script("meets_again.py")], workers=2).wait()
    assert [run.log(rank).count("sum 2\n") for rank in (0, 1)] == [6, 6]


def test_rank_0_does_not_wait_for_a_store_that_has_died(start):
    run = start(script("meets_on_request.py"), workers=2)
    run.wait_for_log("has met", [0, 1])
    (host,) = filter(is_alive, named(run.descendants(), STORE_HOST))
    host.kill()
    wait_for(lambda: not is_alive(host), "the store's end")
    (run.folder / "go").touch()
    assert run.wait(1).report["root_cause"]["rank"] == 0
    assert "the workers' store, rank-store, has died" in run.stderr


def test_a_cpp_workers_store_is_new_for_each_attempt_and_ends_with_the_daemon(start):
    """The port is fixed, and rank 1 keeps its connection open after rank 0 has died."""
    endless = shell("trap '' TERM; exec ddpd-trainer --steps 100000000")
    keys = {"restart": {"max": 1, "backoff": 0}, "stop_grace": "300ms"}
    run = start(endless, workers=2, rendezvous={"endpoint": f"127.0.0.1:{free_port()}"}, **keys)
    wait_for(lambda: run.scrape().hook_calls(rank=1) > 0, "training")
    psutil.Process(run.pid_of(1)).suspend()
    os.kill(run.pid_of(0), signal.SIGKILL)
    wait_for(lambda: run.scrape().sum("ddpd_job_restarts_total") == 1, "the restart")
    calls = run.scrape().hook_calls(rank=1)
    wait_for(lambda: run.scrape().hook_calls(rank=1) > calls, "more training")

    (host,) = filter(is_alive, named(run.descendants(), STORE_HOST))
    run.process.kill()
    wait_for(lambda: not is_alive(host), "the store's end", 5)
