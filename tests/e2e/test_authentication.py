"""Who may join a job and give it orders. The stranger is a plain client of the job's own store."""

import contextlib
import json
import stat

import pytest

from harness import Run, ddpd, free_port, preloaded, shell, wait_all, wait_for
from kept_jobs import wait_for_size
from stranger import PUBLIC_QUEUE, STOP, SWITCH_REQUEST, Stranger

DROPPED = "ddpd_rendezvous_messages_dropped_total"


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def start_at_home(tmp_path, request, port):
    """Starts a node whose user has the home folder of that name."""

    def start(number, home, command=None, secret_file=None, **keys):
        rendezvous = {"endpoint": f"127.0.0.1:{port}", "node_rank": number, "last_call": 0}
        rendezvous |= {"secret_file": secret_file} if secret_file else {}
        job = {"command": command or shell("true"), "nodes": 2, "rendezvous": rendezvous}
        job |= {"workdir": str(tmp_path), "runs_dir": str(tmp_path / "runs")} | keys
        env = {"HOME": str(tmp_path / home), "XDG_CONFIG_HOME": None}
        run = Run(tmp_path / f"daemon-{number}-{home}", job, number, env=env)
        request.addfinalizer(run.close)
        return run

    return start


def start_training(start_at_home, tmp_path, homes):
    job = {"command": preloaded("sized.py"), "nodes": "2:3"}
    nodes = [start_at_home(number, home, **job) for number, home in enumerate(homes)]
    wait_for_size(tmp_path, 2)
    return nodes


def test_a_stranger_cannot_join_switch_or_stop_a_job_with_a_shared_home(
    start_at_home, tmp_path, port
):
    nodes = start_training(start_at_home, tmp_path, ["home", "home"])
    stranger = Stranger(port)
    assert "does not have its secret" in stranger.say_hello()["reason"]
    stranger.say(SWITCH_REQUEST, {"hook": "{name: fp16}", "timeout": None}, 1)
    stranger.say(STOP, {"signal": 15, "workers_signalled": False}, 2)
    stranger.say(STOP, {"signal": 9, "workers_signalled": False}, 3, [f"ddpd-0 9 {'0' * 64}"])
    wait_for(lambda: nodes[0].scrape().sum(DROPPED) == 4, "the four to be dropped")
    # Nor can it find the queues that carry the job's messages, to take those out.
    assert not [key for key in stranger.store.list_keys() if "ddpd-" in key]

    secret_file = tmp_path / "home" / ".config" / "ddpd" / "secret"
    secret = secret_file.read_text().strip()
    assert stat.S_IMODE(secret_file.stat().st_mode) == 0o600
    shown = [nodes[0].scrape().text, nodes[0].client("status", "--json").stdout]
    for process in (process for node in nodes for process in node.descendants()):
        with contextlib.suppress(Exception):
            shown.append(str([process.cmdline(), process.environ()]))
    (tmp_path / "done").touch()
    wait_all(nodes)
    assert nodes[0].report["attempts"] == 1
    assert nodes[0].metrics.hook_labels("hook") == {"allreduce"}
    assert nodes[0].stderr.count("dropping messages") == 1
    assert "not authenticated" not in nodes[0].stderr
    files = [one for one in tmp_path.rglob("*") if one.is_file() and one != secret_file]
    assert not any(secret in text for text in shown + [one.read_text() for one in files])


def test_nodes_without_a_common_secret_meet_with_one_warning(start_at_home, tmp_path, port):
    """It also shows that the stranger's messages are ones that a job would obey."""
    nodes = start_training(start_at_home, tmp_path, ["one", "another"])
    assert sum(node.stderr.count("warning") for node in nodes) == 1
    assert "the job is not authenticated, since node 1" in nodes[0].stderr
    stranger = Stranger(port)
    for junk in ("[" * 9999, "{}", '["x", 0, 0, {"workers": "a"}]', '["x", 0, 99, null]'):
        stranger.store.queue_push(PUBLIC_QUEUE, junk)
    assert "note" in stranger.say_hello()
    wait_for(lambda: "not understood" in nodes[0].stderr, "the warning")
    stranger.say(STOP, {"signal": 15, "workers_signalled": False}, 1)
    wait_all(nodes, 143)
    assert nodes[0].metrics.hook_calls() > 0


def test_a_node_0_that_insists_rejects_a_node_without_the_secret(start_at_home, tmp_path):
    first = start_at_home(0, "one", secret_file="~/secret")
    assert "does not have its secret" in start_at_home(1, "another").wait(2).stderr
    (tmp_path / "copy").write_bytes((tmp_path / "one" / "secret").read_bytes().strip() + b"\r\n")
    (tmp_path / "copy").chmod(0o400)
    wait_all([first, start_at_home(1, "third", secret_file=str(tmp_path / "copy"))])


def test_a_node_that_insists_does_not_obey_a_node_0_without_the_secret(start_at_home):
    first, second = start_at_home(0, "one"), start_at_home(1, "another", secret_file="~/secret")
    wait_for(lambda: "node 0 must have the same one" in second.stderr, "the warning")
    assert first.events("attempt_started") == []
    assert second.scrape().sum(DROPPED) > 0


def test_a_job_stays_authenticated_when_node_0_is_replaced(start_at_home, port):
    job = {"command": shell("exec sleep 600"), "restart": {"max": 1}}
    first, second = (start_at_home(number, "home", **job) for number in (0, 1))
    second.pid_of(1)
    first.process.kill()
    start_at_home(0, "impostor", **job)
    wait_for(lambda: "node 0 must have the same one" in second.stderr, "the warning")
    assert len(second.events("attempt_started")) == 1


@pytest.mark.parametrize(
    ("text", "mode", "message"),
    [("x" * 32, 0o644, "run chmod 600"), ("short\n", 0o600, "fewer than 16 characters")],
)
def test_an_unfit_secret_is_refused(tmp_path, text, mode, message):
    (tmp_path / "secret").write_text(text)
    (tmp_path / "secret").chmod(mode)
    rendezvous = {"endpoint": "127.0.0.1:1", "secret_file": "secret"}
    (tmp_path / "job.yaml").write_text(
        json.dumps({"command": "true", "nodes": 2, "rendezvous": rendezvous})
    )
    for verb in ("check", "run"):
        result = ddpd(verb, tmp_path / "job.yaml")
        assert result.returncode == 2
        assert message in result.stderr
        assert text.strip() not in result.stderr
