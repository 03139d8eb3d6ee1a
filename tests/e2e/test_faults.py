"""A short fault campaign: 18 faults in each kind of scenario."""

import subprocess
import sys

import pytest

from harness import ROOT, require, user_environment


@pytest.mark.parametrize(
    "scenario", [0, 1, 2, 35], ids=["run", "serve", "nodes", "elastic and kept"]
)
def test_no_fault_breaks_a_guarantee(scenario):
    require("unshare", root=True)
    campaign = [sys.executable, ROOT / "tests" / "faults" / "campaign.py"]
    result = subprocess.run(
        [*campaign, "--faults=18", f"--scenario={scenario}"],
        env=user_environment(PYTHONPATH=str(ROOT / "tests" / "e2e")),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "\n18 faults and " in result.stdout
