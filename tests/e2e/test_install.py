"""Installations, and a torch that has no native hooks."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch

from every_hook import assert_near, plain_gradients
from harness import (
    BUILD,
    DDPD,
    EXAMPLES,
    NEWEST_TORCH,
    OLDEST_TORCH,
    ROOT,
    Run,
    RunFolder,
    call,
    preloaded,
    require,
    script,
    some,
    user_environment,
    wait_for,
)
from idle_worker import IDLER, variables_of

ADVICE = f"ddpd build-hooks --python {sys.executable}"


@pytest.fixture
def start_with_fallback(start, without_native_hooks):
    return lambda *arguments, **keys: start(*arguments, popen=without_native_hooks, **keys)


def test_an_installation_has_its_parts_and_builds_the_cpp_example(installed, start, tmp_path):
    for part in (
        "lib/systemd/system/ddpd.service",
        "lib/systemd/user/ddpd.service",
        "share/zsh/site-functions/_ddpd",
        "share/ddpd/dashboards/compose.yaml",
    ):
        assert (installed / part).exists()
    program = installed / "bin" / "ddpd"
    loaded = re.findall(r"lib(?:fmt|spdlog|uv|yaml|prom)\S* => (\S+)", call("ldd", program))
    assert loaded
    assert all(path.startswith(str(installed)) for path in loaded)

    complete = (
        f'. "$0"; COMP_WORDS=(ddpd $1); COMP_CWORD=$2; _ddpd {program}; echo "${{COMPREPLY[@]}}"'
    )
    completions = installed / "share/bash-completion/completions/ddpd.bash"
    for words, expected in (
        ("bu", "build-hooks"),
        ("run --hook pow", "powersgd"),
        ("report --ht", "--html"),
    ):
        assert (
            call("bash", "-c", complete, completions, words, len(words.split())) == f"{expected}\n"
        )

    compiler = re.search(r"CMAKE_CXX_COMPILER:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    settings = [f"-DCMAKE_PREFIX_PATH={installed}", f"-DCMAKE_CXX_COMPILER={compiler}"]
    call(
        "cmake",
        "-GNinja",
        "-S",
        installed / "share/ddpd/examples/cpp",
        "-B",
        tmp_path / "cpp",
        *settings,
    )
    call("cmake", "--build", tmp_path / "cpp")
    # Without DNS c10d warns, and only Python reads the variable that would silence it.
    popen = {"program": program, "env": {"RES_OPTIONS": None}}
    run = start([str(tmp_path / "cpp" / "line_fit")], 2, popen=popen, hook="rpc").wait()
    assert run.log(1) == "slope 3 on 2 ranks\n"
    assert run.metrics.hook_calls(op="rpc_dense", rank=1) == 100


@pytest.mark.parametrize(
    "part", ["ddpd/keeper", "libddpd_record.so", "libddpd_meter.so", "libddpd_placement.so"]
)
def test_what_a_wheel_starts_or_loads_for_a_worker_needs_only_the_c_library(installed, part):
    needed = set(re.findall(r"lib([\w+-]+)\.so\S* =>", call("ldd", installed / "lib" / part)))
    assert {"c"} <= needed <= {"c", "m", "dl", "rt", "pthread", "ddpd_record"}


def test_nothing_of_ours_leaks_into_a_worker_but_its_python_package(installed, start):
    run = start(IDLER, popen={"program": installed / "bin" / "ddpd"})
    (seen,) = variables_of(run, [0])
    assert [name for name, value in seen.items() if str(installed) in value] == ["PYTHONPATH"]
    folders = seen["PYTHONPATH"].split(":")
    assert {n for f in folders for n in os.listdir(f)} - {"__pycache__"} == {
        "sitecustomize.py",
        "torch.py",
        "ddpd",
    }


def test_without_native_hooks_gradients_are_still_plain_ddps_and_timed(
    start_with_fallback, tmp_path
):
    stock = "torch.distributed.algorithms.ddp_comm_hooks.default_hooks:allreduce_hook"
    hooks = {"ours": {"name": "allreduce"}, "stock": {"name": "python", "function": stock}}
    run = start_with_fallback(
        preloaded("hook_suite.py", json.dumps(hooks)), 3, env={"THIN": 1}
    ).wait()
    assert run.stderr.count(ADVICE) == 1
    found = torch.load(run.folder / "gradients-0.pt")
    plain = plain_gradients(3, tmp_path)
    for case, steps in some(plain.items()):
        for step in some(set(steps) - {"overflow"}):
            assert_near(
                "allreduce", found["ours"][case][step], steps[step], plain["steps"]["first"]
            )
    assert run.metrics.hook_labels("op", model="ours") == {
        "gloo_dense_allreduce",
        "gloo_sparse_allreduce",
    }
    assert run.metrics.hook_calls(hook="python", model="stock") == run.metrics.hook_calls(
        model="ours"
    )
    for histogram, count in (("step", 6), ("phase", 14)):
        assert (
            run.metrics.sum(f"ddpd_{histogram}_duration_seconds_count", model="ours", rank=2)
            == count
        )


@pytest.mark.parametrize("native", [False, True])
def test_sparse_buckets_avoid_gloos_unsafe_sparse_allreduce(start, start_with_fallback, native):
    hook = {"name": "allreduce", "transport": "process_group"}
    run = (start if native else start_with_fallback)(
        preloaded("profiled_table.py"), 2, hook=hook
    ).wait()
    assert "[1.0, 0.0, 1.0, 0.5]" in run.log(0)
    assert "gloo:sparse_all_reduce" not in run.log(0)
    assert native or "gloo:all_gather" in run.log(0)
    assert run.metrics.hook_calls(op="gloo_sparse_allreduce", rank=0) == 1


def test_without_native_hooks_two_nodes_time_the_scripts_own_hook(fallback_ddpd, network, tmp_path):
    job = {
        "command": preloaded("steady.py", "--own-hook", "--delay", 0.01),
        "nodes": 2,
        "workdir": str(tmp_path),
    }
    with contextlib.ExitStack() as stack:
        nodes = []
        for node, host in enumerate(network.hosts):
            keys = job | {"rendezvous": {"endpoint": "gpu01", "node_rank": node}}
            nodes.append(
                Run(tmp_path / host.name, keys, node, prefix=host.enter, program=fallback_ddpd)
            )
            stack.callback(nodes[-1].close)
        wait_for((tmp_path / "progress").exists, "a step", 120)
        assert (
            "`ddpd build-hooks` makes them" in nodes[0].client("switch-hook", "fp16", code=1).stderr
        )
        (tmp_path / "stop").touch()
        for node in nodes:
            assert node.wait().metrics.hook_labels("hook") == {"allreduce", "script:allreduce_hook"}


def test_nodes_with_and_without_native_hooks_say_so_and_do_not_hang(
    fallback_ddpd, network, tmp_path
):
    job = {"command": preloaded("counted.py"), "nodes": 2, "rendezvous": {"endpoint": "gpu01"}}
    with contextlib.ExitStack() as stack:
        nodes = []
        for host, program in zip(network.hosts, (DDPD, fallback_ddpd), strict=True):
            nodes.append(Run(tmp_path / host.name, job, prefix=host.enter, program=program))
            stack.callback(nodes[-1].close)
        assert all("only some of the job's nodes" in node.wait(1).stderr for node in nodes)


@pytest.mark.parametrize(
    "hook", ["int8", "rpc", {"name": "allreduce", "transport": "shm"}], ids=str
)
def test_hooks_that_need_native_code_are_refused_before_anything_starts(
    start_with_fallback, fallback_ddpd, hook
):
    run = start_with_fallback(script("counted.py"), hook=hook).wait(2)
    (refusal,) = run.stderr.splitlines()
    assert refusal.endswith(ADVICE)
    assert not (run.folder / "ddpd-runs").exists()
    environment = run.environment | {"DDPD_BUILDS_DIR": str(run.folder)}
    for words in (["check"], ["submit"], ["compare", f"--hooks=allreduce,{json.dumps(hook)}"]):
        result = subprocess.run(
            [fallback_ddpd, *words, run.file], env=environment, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr) == (2, run.stderr)


def test_behind_a_wrapper_the_worker_advises_build_hooks(start_with_fallback):
    assert ADVICE in start_with_fallback(["env", *script("counted.py")], hook="int8").wait(1).stderr


def test_a_server_that_is_not_built_advises_build_hooks(start_with_fallback):
    not_judged = [sys.executable, "-E", "-c", "import signal; signal.pause()"]
    assert ADVICE in start_with_fallback(not_judged, hook="rpc").wait(1).stderr


def test_a_job_is_not_refused_for_hooks_that_it_has_or_may_not_need(fallback_ddpd, tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    environment = user_environment(HOME=str(tmp_path), XDG_CACHE_HOME="")

    def is_refused(*command, hook="fp16", **env):
        job = {"command": list(map(str, command)), "hook": hook, "env": env}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        words = [fallback_ddpd, "check", tmp_path / "job.yaml"]
        result = subprocess.run(words, env=environment, capture_output=True, text=True)
        assert result.returncode == (2 if "build-hooks" in result.stderr else 0), result.stderr
        return result.returncode == 2

    assert is_refused(sys.executable, "-m", "train")
    assert not is_refused(sys.executable, "-I", "train.py")
    assert not is_refused("env", sys.executable, "train.py")
    assert not is_refused(sys.executable, hook={"name": "python", "function": "a:b"})

    # This torch is found only by the job's PYTHONPATH, and cannot be imported.
    (tmp_path / "site/torch").mkdir(parents=True)
    (tmp_path / "site/torch/__init__.py").write_text("raise SystemExit")
    (tmp_path / "site/torch/version.py").write_text("__version__ = '2.12.0'")
    bare = tmp_path / "bare/bin/python"
    assert not is_refused(bare, "train.py")
    assert is_refused(bare, "train.py", PYTHONPATH="site")

    pretend_built = (
        "from ddpd._native_loader import *; from pathlib import Path\n"
        "folder = Path(cache_folder(torch_identity()), 'ddpd'); folder.mkdir(parents=True)\n"
        "(folder / 'torch.id').write_text(torch_identity())"
    )
    path = f"{tmp_path}/site:{fallback_ddpd.parents[1]}/lib/ddpd/python"
    home = str(tmp_path / "home")
    call(bare, "-c", pretend_built, env={"PYTHONPATH": path, "HOME": home})
    assert is_refused(bare, "train.py", PYTHONPATH="site")
    for env in ({"HOME": home}, {"DDPD_BUILDS_DIR": f"{home}/.cache/ddpd/hooks"}):
        assert not is_refused(bare, "train.py", PYTHONPATH="site", **env)


def test_only_a_hook_that_needs_native_code_makes_check_start_python(fallback_ddpd, tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\ntouch started\n")
    (tmp_path / "python").chmod(0o755)
    for hook, is_started in (("allreduce", False), ("fp16", True)):
        call(fallback_ddpd, "check", "--hook", hook, "./python", "-m", "train", cwd=tmp_path)
        assert (tmp_path / "started").exists() == is_started


def test_build_hooks_names_an_interpreter_that_is_missing_or_has_no_torch(fallback_ddpd, tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    for python, words in (
        (tmp_path / "none", "is not a file"),
        (tmp_path / "bare/bin/python", "has no torch"),
    ):
        result = subprocess.run(
            [fallback_ddpd, "build-hooks", "--python", python], capture_output=True, text=True
        )
        assert (result.returncode, words in result.stderr) == (2, True)


ONLINE = user_environment(with_dns=True)


def build_package(source, folder):
    call("git", "clone", ROOT, folder / "checkout")
    if source == "git":
        return f"git+file://{folder / 'checkout'}"
    kind = "--wheel" if source == "wheel" else "--sdist"
    call(
        sys.executable,
        "-m",
        "build",
        kind,
        "--outdir",
        folder / "dist",
        folder / "checkout",
        env=ONLINE,
    )
    (package,) = (folder / "dist").iterdir()
    return package


@pytest.mark.long
@pytest.mark.parametrize(
    ("source", "pin"), [("wheel", OLDEST_TORCH), ("archive", NEWEST_TORCH), ("git", NEWEST_TORCH)]
)
def test_pip_installs_a_ddpd_that_trains_and_builds_its_hooks(request, tmp_path, source, pin):
    """Installs into a venv of the system's Python with pip's torch, with the tests' own hidden."""
    require("unshare", "/usr/bin/python3", "/usr/bin/g++", root=True)
    venv = tmp_path / "venv"
    request.addfinalizer(lambda: shutil.rmtree(venv))  # 7 GB
    call("/usr/bin/python3", "-m", "venv", venv)
    call(venv / "bin" / "pip", "install", pin, "cmake", "scikit-learn", env=ONLINE)
    call(venv / "bin" / "pip", "install", build_package(source, tmp_path), env=ONLINE)
    shutil.copy(EXAMPLES / "digits.py", tmp_path)
    shutil.rmtree(tmp_path / "checkout")

    hide = 'mount -t tmpfs gone "$1"; mount -t tmpfs gone "$2"; shift 2; exec "$@"'
    user = ["unshare", "--mount", "sh", "-ec", hide, "sh", sys.prefix, ROOT]
    options = {"cwd": tmp_path, "env": {"PATH": f"{venv}/bin:/usr/bin:/bin", "HOME": str(tmp_path)}}

    def op_of(hook):
        call(*user, "ddpd", "run", "--nproc-per-node=2", f"--hook={hook}", "digits.py", **options)
        return RunFolder(tmp_path / "ddpd-runs" / "latest").metrics.hook_labels("op")

    call(*user, "python", "-c", "import ddpd; ddpd.record_end('a', 1)", **options)
    assert op_of("allreduce") == {"gloo_dense_allreduce"}
    builders = [subprocess.Popen([*user, "ddpd", "build-hooks"], **options) for _ in range(3)]
    assert [builder.wait(1500) for builder in builders] == [0, 0, 0]
    assert len(list(tmp_path.glob(".cache/ddpd/hooks/torch-*"))) == 1
    assert op_of("rpc") == {"rpc_dense"}
    assert op_of("int8") == {"shm_dense_allreduce"}
