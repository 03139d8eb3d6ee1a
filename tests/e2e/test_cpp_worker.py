"""C++ workers: the DDP wrapper, the collectives and the reference trainer."""

import re
import socket
import subprocess

import pytest

from harness import BUILD, DEADLINE, python, torchrun, user_environment

HOOKS = ["allreduce", "hybrid", "rpc", "sparse_rpc", "fp16", "bf16", "int8", "powersgd"]


def results_in(output):
    return re.findall(r"accuracy (\S+) checksum (\S+)", output)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_gradients_match_one_process(start, ranks):
    run = start([str(BUILD / "tests" / "worker_test")], workers=ranks).wait()
    assert "[  PASSED  ] 20 tests" in run.log(ranks - 1)
    models = {"Branching", "Branching_2", "buffers", "no_sync", "unused", "abandoned"}
    assert run.metrics.hook_labels("model", hook="allreduce") == models
    assert run.metrics.hook_calls(model="no_sync", op="shm_sparse_allreduce", rank=0) == 2
    assert run.metrics.hook_calls(model="plain_int8", hook="int8", rank=0) == 6
    assert run.metrics.sum("ddpd_step_duration_seconds_count", model="steps_only", rank=0) == 4
    own_calls = int(re.search(r"own hook calls: (\d+)", run.log(0))[1])
    assert run.metrics.hook_calls(hook="script:averaging", rank=0) == own_calls


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("workload", ["dense", "sparse"])
def test_the_trainer_learns_and_its_replicas_stay_identical(start, workload, hook):
    run = start(f"ddpd-trainer --workload {workload}", workers=2, hook=hook).wait()
    first, second = results_in(run.stdout)
    assert first == second
    assert float(first[0]) > 0.9  # chance is 0.1
    assert run.metrics.hook_calls(hook=hook, rank=0) == (300 if workload == "dense" else 600)


def test_the_python_hook_is_refused_clearly(start):
    run = start("ddpd-trainer", hook={"name": "python", "function": "a:b"}).wait(1)
    assert "hook python needs a Python worker" in run.stderr


@pytest.mark.parametrize(
    "command", ["ddpd-trainer", python("import ddpd; ddpd.init_distributed()")]
)
def test_asking_for_nccl_without_it_is_an_error(start, command):
    assert "the job's backend is nccl, but" in start(command, backend="nccl").wait(1).stderr


def test_the_trainer_runs_under_torchrun_too():
    first, second = results_in(torchrun(2, "--no-python", "ddpd-trainer", "--steps", "100"))
    assert first == second


@pytest.mark.parametrize("language", ["c++", "python"])
def test_init_distributed_finds_its_peers_from_a_slurm_steps_variables(tmp_path, language):
    code = (
        "import ddpd, tempfile, torch; tempfile.gettempdir(); world = ddpd.init_distributed();"
        "print(world, ddpd.all_reduce_sum(torch.ones(1)).item(), tempfile.gettempdir())"
    )
    command = ["ddpd-trainer", "--steps", "5"] if language == "c++" else python(code)
    (tmp_path / "7").mkdir()
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        step = user_environment(
            SLURM_JOB_ID="7",
            SLURM_STEP_NUM_TASKS="2",
            SLURM_STEP_NODELIST="127.0.0.[1-2]",
            MASTER_PORT=str(reserved.getsockname()[1]),
            DDPD_SCRATCH_DIR=f"{tmp_path}/%j",
            PYTHONPATH=str(BUILD / "lib" / "ddpd" / "python"),
        )
        tasks = [
            subprocess.Popen(
                command, env=step | {"SLURM_PROCID": n}, stdout=subprocess.PIPE, text=True
            )
            for n in "01"
        ]
        try:
            outputs = [task.communicate(timeout=DEADLINE)[0] for task in tasks]
        finally:
            for task in tasks:
                task.kill()
    if language == "python":
        assert outputs == [f"(2, {rank}) 2.0 {tmp_path}/7\n" for rank in (0, 1)]
    else:
        assert results_in(outputs[0]) == results_in(outputs[1]) != []
