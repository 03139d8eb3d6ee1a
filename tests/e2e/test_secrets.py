"""What `env` holds reaches the workers, and nothing that another user can read."""

import os
import signal
import subprocess

import psutil
import pytest

from harness import DDPD, RunFolder, ddpd, shell, user_environment, wait_for

SECRET = "hunter2"
TRAINS = shell('[ "${#TOKEN}" = 7 ] && exec ddpd-trainer --steps 1000000000')


def assert_hidden(*texts):
    for text in texts:
        assert text
        assert SECRET not in text


def assert_private_wherever_it_is(folder):
    holders = [f for f in folder.rglob("*") if f.is_file() and SECRET.encode() in f.read_bytes()]
    assert holders
    assert not [file for file in holders if file.stat().st_mode & 0o077]


def command_lines(pid):
    daemon = psutil.Process(pid)
    return str([process.cmdline() for process in (daemon, *daemon.children(recursive=True))])


def reports_of(run):
    forms = ([], ["--json"], ["--html", "/dev/stdout"])
    return [ddpd("report", run.path, *form).stdout for form in forms]


def test_a_job_that_trains_and_fails_shows_no_secret(tmp_path):
    environment = user_environment(DDPD_SOCKET_DIR=str(tmp_path))
    keys = [f"--set=env.TOKEN={SECRET}", "--set", f"env.OTHER={SECRET}", "--set=metrics.listen=0"]
    run = RunFolder(tmp_path / "ddpd-runs" / "latest")
    command = [DDPD, "run", *keys, "--hook=rpc", "--nproc-per-node=2", "--no-python", *TRAINS]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, umask=0, **output) as daemon:
        try:
            wait_for(lambda: "step" in run.log(0), "training")
            assert_hidden(
                command_lines(daemon.pid), ddpd("status", "--json", env=environment).stdout
            )
            os.kill(run.pid_of(1), signal.SIGKILL)
            assert_hidden(daemon.communicate(timeout=60)[0], *reports_of(run))
        finally:
            daemon.kill()
    assert run.metrics.hook_calls() > 0
    assert_private_wherever_it_is(tmp_path)


def test_a_service_shows_neither_a_jobs_secret_nor_its_submitters(serve):
    service = serve(popen={"umask": 0})
    service.environment["OF_THE_SHELL"] = SECRET
    service.submit("train", TRAINS, env={"TOKEN": SECRET})
    (service.folder / "submitted.yaml").unlink()
    wait_for(lambda: service.scrape().hook_calls(), "training")
    status = service.client("status", "--json").stdout
    assert_hidden(status, service.scrape().text, command_lines(service.process.pid))
    assert_private_wherever_it_is(service.folder)
    service.client("stop")
    wait_for(lambda: SECRET not in service.state_file(1).read_text(), "the state to forget it")
    assert_hidden(service.stderr, *reports_of(RunFolder(service.job("train")["run"])))


@pytest.mark.parametrize(
    "text",
    [
        "env: TOKEN=@",
        "env: [TOKEN=@]",
        "env:\n  - TOKEN=@",
        "env: {TOKEN=@}",
        "env:\n  TOKEN=@",
        "env: {TOKEN=@, TOKEN=@}",
        "env: {TOKEN: [@]}",
        "env: {TOKEN: {@}}",
        "env: {TOKEN: !@}",
        "env: {TOKEN: *@}",
        "env:\n  TOKEN: a: @",
        "env:\n  TOKEN: '@",
        'env:\n  TOKEN: "\\q@"',
        'env:\n  TOKEN: "\\0@"',
        "env:\n\tTOKEN: @",
        "env: {RANK: @}",
        "env: {TOKEN: abc,@}",
        "env:\n  A: b\n  TOKEN @",
        "env:\nTOKEN: @",
    ],
)
def test_a_mistake_in_env_is_refused_without_its_value(tmp_path, text):
    (tmp_path / "job.yaml").write_text("command: sh\n" + text.replace("@", SECRET))
    result = ddpd("check", tmp_path / "job.yaml")
    assert result.returncode == 2
    assert_hidden(result.stderr)


@pytest.mark.parametrize(
    "flags",
    ["--set env.A=1 env.TOKEN=@", "--set env.TOKEN @", "--set=env.TOKEN @", "--set env=[@]"],
)
def test_a_mistake_on_the_command_line_is_refused_without_its_value(flags):
    result = ddpd("check", *flags.replace("@", SECRET).split(), "--no-python", "true")
    assert result.returncode == 2
    assert_hidden(result.stderr)
