"""A few of the trials that `./dev trials` counts, with wide margins for a busy machine."""

import pytest

from corruptions import FINDINGS, corruption_trial, run_corruption_trial
from failures import KINDS, failure_trial, judge_failure, run_failure
from launching import Launcher, Outcome
from stragglers import healthy_trial, run_healthy_trial, run_slow_trial, slow_trial

RIGHT = Outcome("right")


@pytest.fixture
def launcher(tmp_path, network):
    return Launcher(tmp_path, network)


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 7, 11])
def test_a_rank_that_turns_slow_is_named_with_its_cause(launcher, seed):
    """One for each cause. A busy machine disturbs the simulator's times least."""
    trial = slow_trial(seed, 0.6, device="sim") | {"step_seconds": 0.08}
    assert run_slow_trial(launcher, trial, seconds=20) == RIGHT


@pytest.mark.parametrize("seed", [1, 4])
def test_a_healthy_job_accuses_nobody(launcher, seed):
    assert run_healthy_trial(launcher, healthy_trial(seed, "sim") | {"steps": 100}) == RIGHT


@pytest.mark.parametrize("kind", KINDS)
def test_the_rank_that_hangs_or_fails_is_named(launcher, kind):
    trial = failure_trial(list(KINDS).index(kind))
    if kind == "different_sizes":
        trial["ranks"] = 3  # two give no majority
    assert judge_failure(run_failure(launcher, trial), trial) == RIGHT


@pytest.mark.parametrize("seed", [*range(len(FINDINGS)), 9])
def test_the_guard_finds_a_planted_fault(launcher, seed):
    assert run_corruption_trial(launcher, corruption_trial(seed)) == RIGHT
