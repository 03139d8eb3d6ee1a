"""Jobs without DDP on the oldest and the newest torch that ddpd supports, as pip installs them."""

import json
import re
import shutil

import pytest

from harness import (
    DDPD,
    DEADLINE,
    NEWEST_TORCH,
    OLDEST_TORCH,
    SCRIPTS,
    call,
    require,
    user_environment,
    wait_for,
)
from parallel_jobs import KINDS, assert_counts, assert_same_results, stragglers
from simulated import results_in

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", params=[OLDEST_TORCH, NEWEST_TORCH])
def venv(request, tmp_path_factory):
    """Yields the folder of an environment with that torch, and with native hooks for it."""
    require("/usr/bin/python3", "/usr/bin/g++")
    folder = tmp_path_factory.mktemp("torch")
    call("/usr/bin/python3", "-m", "venv", folder)
    online = user_environment(with_dns=True)
    call(folder / "bin" / "pip", "install", request.param, "cmake", "numpy", env=online)
    call(DDPD, "build-hooks", "--python", folder / "bin" / "python", env=variables_for(folder))
    yield folder
    shutil.rmtree(folder)  # 7 GB


def variables_for(venv):
    paths = {"PATH": f"{venv}/bin:/usr/bin:/bin", "DDPD_BUILDS_DIR": str(venv / "hooks")}
    return user_environment(**paths, CXX="/usr/bin/g++", CMAKE_PREFIX_PATH="", OMP_NUM_THREADS="1")


def run_in(venv, start, name, *arguments, ranks=2, **keys):
    command = [str(venv / "bin" / "python"), str(SCRIPTS / name), *arguments]
    return start(command, ranks, popen={"env": variables_for(venv)}, **keys)


@pytest.mark.parametrize(
    "job",
    [{"kind": kind} for kind in KINDS]
    + [{"kind": "fsdp", "compile": "model"}, {"kind": "by_hand", "compile": "function"}],
    ids=lambda job: "-".join(job.values()),
)
def test_it_has_torchruns_weights_and_is_measured(venv, start, tmp_path, job):
    ranks = 4 if job["kind"] in ("hybrid", "Schedule1F1B") else 2
    troubled = job | {
        "slow": [1, "optimizer" if "compile" not in job else "data", 0.2],
        "stuck": [0, 5],
    }
    run = run_in(
        venv, start, "parallel.py", json.dumps(troubled), ranks=ranks, stall={"warn_after": 2}
    )
    wait_for((run.folder / "stuck").exists, "the hang", DEADLINE)
    wait_for(
        lambda: re.search(r"stalled: rank 0 on \S+ has not .*, in step 5", run.stderr), "the stall"
    )
    (run.folder / "go").touch()
    run.wait()

    torchrun = [venv / "bin" / "torchrun", "--standalone", f"--nproc-per-node={ranks}"]
    call(*torchrun, SCRIPTS / "parallel.py", json.dumps(job), cwd=tmp_path, env=variables_for(venv))
    assert_same_results(run, results_in(tmp_path, ranks))
    assert_counts(run, job["kind"], ranks)
    assert stragglers(run)[0] == tuple(troubled["slow"][:2])
    assert "does not know this version" not in run.stderr


def test_every_collective_is_timed(venv, start):
    metrics = run_in(venv, start, "every_collective.py").wait().metrics
    assert metrics.sum("ddpd_collective_duration_seconds_count", rank=0, group="each") == 14


@pytest.mark.parametrize(("hook", "tolerance"), [("bf16", 6e-3), ("int8", 2e-2)])
def test_a_lossy_hook_reaches_fsdp(venv, start, hook, tolerance):
    run = run_in(venv, start, "fsdp_gradients.py", hook=hook).wait()
    found = results_in(run.folder, 2)[0]
    assert 1e-5 < (found["one_step"] - found["exact"]).norm() / found["exact"].norm() < tolerance
    assert run.metrics.hook_calls(rank=0, hook=hook) == 37


def test_the_parts_of_a_ddp_step_are_measured(venv, start):
    run = run_in(venv, start, "step_parts.py", "ddp", '{"checkpoint": 0}').wait()
    parts = {found["part"] for found, _ in run.metrics.select("ddpd_step_part_seconds_total")}
    assert parts == {"data", "optimizer", "gc", "checkpoint"}
    assert run.metrics.hook_calls(rank=0, op="shm_dense_allreduce") > 0
