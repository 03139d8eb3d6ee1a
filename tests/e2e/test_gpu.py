"""tests/gpu/checks.py, which is for machines that have nothing but torch."""

import subprocess
import sys

import torch

from harness import ROOT, user_environment


def checks(*flags):
    command = [sys.executable, ROOT / "tests" / "gpu" / "checks.py", *flags]
    result = subprocess.run(
        command, capture_output=True, text=True, env=user_environment(), timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_checks_pass_on_a_gpu_and_otherwise_say_that_they_are_skipped():
    assert ("skipped  every GPU check" in checks()) != torch.cuda.is_available()


def test_the_checks_themselves_hold_on_the_cpu():
    output = checks("--on-cpu")
    assert output.count("beside plain DDP") == 2 * 9
    assert "ok       gloo, 1 rank: span" in output
