"""The shipped units, under a real systemd manager."""

import json
import os
import re
import shutil
import subprocess

import psutil
import pytest

from harness import DDPD, ROOT, Metrics, http_get, named, shell, wait_for

UNITS = ROOT / "config" / "systemd"
NAMESPACES = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not here")


class Manager:
    """The unit as it is shipped. A drop-in adds only what this small manager lacks."""

    def __init__(self, home, kind):
        self.home = home
        self.config = home / ".config" / "ddpd"
        (self.config / "jobs").mkdir(parents=True)
        (self.config / "ddpd.yaml").write_text("metrics: {listen: 0}")
        (self.config / "environment").write_text(f"PATH={os.environ['PATH']}\n")
        (home / "units" / "ddpd.service.d").mkdir(parents=True)
        shutil.copy(UNITS / kind / "ddpd.service", home / "units")
        lines = ["[Unit]", "DefaultDependencies=no", "[Service]", "WatchdogSec=2", "RestartSec=0"]
        lines += ["TimeoutStopSec=1", f"StandardError=append:{home}/log", "StandardOutput=null"]
        if kind == "system":
            lines += ["User=", "LimitMEMLOCK=8M", f"EnvironmentFile={self.config}/environment"]
            lines += ["ExecStart=", f"ExecStart=/usr/bin/env ddpd serve {self.config}/ddpd.yaml"]
        (home / "units" / "ddpd.service.d" / "test.conf").write_text("\n".join(lines))
        self.process = subprocess.Popen([*NAMESPACES, ROOT / "tests/e2e/private-systemd", home])

    def inside(self, *command, check=True):
        (first,) = wait_for(psutil.Process(self.process.pid).children, "the namespaces")
        enter = ["nsenter", f"--target={first.pid}", "--mount", "--pid"]
        variables = {"PATH": os.environ["PATH"], "XDG_RUNTIME_DIR": "/run/user"}
        result = subprocess.run(
            [*enter, *command], env=variables, capture_output=True, text=True, timeout=120
        )
        assert not check or result.returncode == 0, result.stderr + self.log
        return result.stdout

    def systemctl(self, *arguments):
        return self.inside("systemctl", "--user", *arguments, "ddpd")

    def show(self, name):
        return self.systemctl("show", "--value", "-p", name).strip()

    @property
    def log(self):
        return (self.home / "log").read_text() if (self.home / "log").exists() else ""

    def scrape(self):
        return Metrics(http_get(re.findall(r"http://\S+/metrics", self.log)[-1]))


@pytest.fixture(params=["user", "system"])
def manager(request, tmp_path):
    if subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode != 0:
        pytest.skip("a private systemd needs root, for its namespaces")
    manager = Manager(tmp_path, request.param)
    try:
        version = ["systemctl", "--user", "show", "-p", "Version"]
        wait_for(lambda: manager.inside(*version, check=False), "the manager")
        yield manager
    finally:
        manager.process.kill()
        manager.process.wait()


@pytest.mark.parametrize("kind", ["user", "system"])
def test_systemd_finds_nothing_wrong_with_the_unit(kind, tmp_path):
    command = ["systemd-analyze", f"--{kind}", "verify", "--recursive-errors=no"]
    variables = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    result = subprocess.run(
        [*command, UNITS / kind / "ddpd.service"], env=variables, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_start_reload_watchdog_and_stop(manager):
    def add_job(name, **keys):
        (manager.config / "jobs" / f"{name}.yaml").write_text(json.dumps(keys))

    manager.systemctl("start")
    assert (manager.show("ActiveState"), manager.show("StatusText")) == (
        "active",
        "jobs: 0 running, 0 queued",
    )

    add_job(
        "trains", command="ddpd-trainer --steps 100000000", workers_per_node=2, restart={"max": 2}
    )
    manager.systemctl("reload")
    wait_for(lambda: manager.scrape().hook_calls(job_name="trains") > 0, "training")
    wait_for(lambda: manager.show("ActiveState") == "active", "the end of the reload")
    assert manager.show("StatusText") == "jobs: 1 running, 0 queued"
    assert "running" in manager.inside(DDPD, "status", "trains")

    first_fed = int(manager.show("WatchdogTimestampMonotonic"))
    wait_for(lambda: int(manager.show("WatchdogTimestampMonotonic")) > first_fed + 3e6, "feeding")
    assert manager.show("NRestarts") == "0"
    manager.inside("sh", "-c", f"kill -STOP {manager.show('MainPID')}")
    wait_for(lambda: manager.log.count("serving at") == 2, "the watchdog to restart it")
    wait_for(lambda: manager.scrape().hook_calls(job_name="trains") > 0, "the job to resume")
    assert manager.scrape().sum("ddpd_job_restarts_total") == 1

    # It takes longer to stop than the unit's TimeoutStopSec.
    add_job(
        "saves", command=shell("trap 'sleep 2; touch saved; exit' TERM; touch up; sleep 600 & wait")
    )
    manager.systemctl("reload")
    wait_for((manager.config / "jobs" / "up").exists, "the second job")
    manager.systemctl("stop")
    assert (manager.config / "jobs" / "saved").exists()
    assert (manager.show("ActiveState"), manager.show("Result")) == ("inactive", "success")
    left = psutil.Process(manager.process.pid).children(recursive=True)
    assert not named(left, "ddpd", "rank-keeper", "ddpd-trainer", "sleep")


def test_lines_for_the_journal_start_with_their_priority(tmp_path):
    (tmp_path / "job.yaml").write_text(
        json.dumps({"command": shell("echo why; exit 3"), "metrics": {"listen": 0}})
    )
    with open(tmp_path / "journal", "w") as journal:
        file = os.fstat(journal.fileno())
        variables = os.environ | {"JOURNAL_STREAM": f"{file.st_dev}:{file.st_ino}"}
        subprocess.run(
            [DDPD, "run", tmp_path / "job.yaml"], stderr=journal, env=variables, timeout=60
        )
    lines = (tmp_path / "journal").read_text().splitlines()
    assert lines[0].startswith("<6>starting job")
    assert "<3>  | why" in lines
