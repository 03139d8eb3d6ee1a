"""Runs tests/gpu/checks.py, the standalone checks for GPU machines that have only torch."""

import subprocess

import pytest
import torch

from harness import BUILD, ROOT, call, preloaded, script, user_environment
from simulated import simulator

CHECKS = ROOT / "tests" / "gpu" / "checks.py"


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
@pytest.mark.parametrize(
    "part",
    [
        "hooks",
        "timing",
        "python",
        "capture",
        "stall",
        "guard",
        "memory",
        "overlap",
        "overhead",
        "cpp",
    ],
)
def test_the_checks_pass_on_a_gpu(tmp_path, part):
    assert " 0 FAILED" in call(*script(CHECKS, part, "--output", tmp_path))


def test_the_checks_fail_where_they_have_no_gpu_to_check():
    environment = user_environment(CUDA_VISIBLE_DEVICES="")
    result = subprocess.run(preloaded(CHECKS), capture_output=True, text=True, env=environment)
    assert (result.returncode, "sees no GPU" in result.stdout) == (1, True)


def check_on_simulator(folder, *parts):
    command = preloaded(CHECKS, *parts, "--simulator", simulator(), "--output", folder)
    output = call(*command, env=user_environment(SIMULATOR_BUILD=BUILD))
    assert output.count("on the simulator, not a GPU") == len(list(folder.iterdir()))
    assert output.endswith(" 0 skipped, 0 FAILED\n")
    return output


def test_a_part_of_the_checks_runs_alone_and_keeps_its_output(tmp_path):
    assert check_on_simulator(tmp_path, "hooks").count("beside plain DDP") == 9
    assert "succeeded after" in (tmp_path / "hooks.log").read_text()


@pytest.mark.long
def test_all_the_checks_hold_on_the_simulator(tmp_path):
    assert check_on_simulator(tmp_path).count("on the simulator, not a GPU") == 11
