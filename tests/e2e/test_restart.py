"""Restarts, from cold and from standby."""

import json
import os
import random
import signal
import sys
import time

import pytest

from harness import SCRIPTS, ddpd, is_alive, named, script, some, standbys, wait_for
from steady import finish_as_plain_ddp_would, wait_for_steps


@pytest.mark.parametrize("standby", [False, True], ids=["cold", "standby"])
@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.long)])
def test_random_kills_end_with_the_weights_of_an_undisturbed_run(start, kills, standby):
    restart = {"max": kills, "backoff": 0, "standby": standby}
    run = start(script("steady.py", "--checkpoints", "--delay", 0.1), 2, restart=restart)
    rng = random.Random(int(standby))
    counters = {}
    for attempt in range(kills):
        wait_for(lambda n=attempt: len(run.events("process_started")) == 2 * n + 2, "an attempt")
        if rng.random() < 0.7:  # otherwise the kill comes while it starts
            wait_for_steps(run.folder)
        time.sleep(rng.random() * 2)
        samples = run.scrape().samples
        for key, value in some(samples.items()):
            if key[0].endswith(("_total", "_count", "_sum", "_bucket")):
                assert value >= counters.get(key, 0), key
                counters[key] = value
        assert counters.keys() <= samples.keys()
        rank = rng.randrange(2)
        os.kill(run.pid_of(rank), signal.SIGKILL)
        wait_for(lambda n=attempt: len(run.events("attempt_failed")) > n, "the failure")
        assert run.events("attempt_failed")[-1]["root_cause"]["rank"] == rank
    wait_for_steps(run.folder)
    finish_as_plain_ddp_would(run, 2)
    assert run.report["attempts"] == kills + 1


@pytest.mark.parametrize("how", [[SCRIPTS / "surroundings.py"], ["-u", "-m", "surroundings"]])
def test_a_script_sees_the_same_from_standby_as_from_cold(start, how):
    def seen(attempt):
        run.wait_for_log("seen ", [0, 1], attempt)
        return json.loads(run.log(1, attempt).split("seen ")[1])

    command = [sys.executable, *map(str, how), "007", "${local_rank}"]
    restart = {"max": 1, "backoff": 0, "standby": True}
    run = start(command, 2, restart=restart, hook="rpc", env={"PYTHONPATH": str(SCRIPTS)})
    was_imported, cold_variables, cold = seen(0)
    assert not was_imported

    spares = standbys(run, 2)
    servers = named(run.descendants(), "server")
    assert len(servers) == 2
    for process in spares + servers:
        process.send_signal(signal.SIGUSR1)  # as a batch system may, to every process
        process.send_signal(signal.SIGUSR2)
    assert not (run.path / "logs" / "attempt-1").exists()
    os.kill(run.pid_of(0), signal.SIGKILL)

    was_imported, variables, warm = seen(1)
    assert was_imported
    assert warm == cold
    assert {run.pid_of(0), run.pid_of(1)} == {process.pid for process in spares}
    assert variables.keys() == cold_variables.keys()
    differing = {name for name in variables if variables[name] != cold_variables[name]}
    assert {name for name in differing if not name.startswith("DDPD_")} == {
        "MASTER_PORT",
        "TORCHELASTIC_RESTART_COUNT",
        "TORCHELASTIC_ERROR_FILE",
    }
    assert run.scrape().hook_calls(op="rpc_dense") == 4


def test_a_dead_standby_means_a_cold_start_and_a_switch_brings_new_ones(start):
    restart = {"max": 2, "backoff": 0, "standby": True}
    run = start(script("steady.py", "--delay", 0.1), 2, restart=restart)
    outdated = standbys(run, 2)
    run.client("switch-hook", "hybrid")
    wait_for(lambda: not any(map(is_alive, outdated)), "the old standbys to go")

    standbys(run, 2)[0].kill()
    wait_for(lambda: "will restart from cold" in run.stderr, "the warning")
    calls = run.scrape().hook_calls(hook="allreduce", model="Main")
    os.kill(run.pid_of(1), signal.SIGKILL)
    wait_for(lambda: len(run.events("process_started")) == 4, "the restart")
    wait_for_steps(run.folder, 3)
    assert run.scrape().hook_calls(hook="allreduce", model="Main") == calls

    # The count includes the keepers, the file cleaner, and a store host for each attempt.
    wait_for(lambda: len(run.descendants()) == 11, "the next standbys")
    processes = run.descendants()
    (run.folder / "stop").touch()
    assert run.wait().report["attempts"] == 2
    assert not any(map(is_alive, processes))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("bash train.sh", "needs a command that starts with python"),
        ("python -uI train.py", "skips ddpd's start-up module"),
        ("python -X importtime -E train.py", "skips ddpd's start-up module"),
        ("python -Werror::ImportWarning -m train -S", None),
    ],
)
def test_standby_is_refused_where_the_script_would_run_early(tmp_path, command, cause):
    (tmp_path / "job.yaml").write_text(f"command: {command}\nrestart: {{max: 1, standby: true}}\n")
    result = ddpd("check", tmp_path / "job.yaml")
    assert result.returncode == (2 if cause else 0)
    assert (cause or "") in result.stderr
