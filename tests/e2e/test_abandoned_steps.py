"""After an exception in backward, nothing of that step reaches the next."""

import functools
import json

import pytest

from every_hook import HOOKS, LOSSY_TOLERANCE, ON_TWO_HOSTS, SENDING, TWO_HOSTS
from harness import preloaded, require

RANKS = range(3)
CONFIGURATIONS = {
    "native": {label: HOOKS[label] for label in SENDING},
    "in_python": {"allreduce": {"name": "allreduce"}, "python": HOOKS["python"]},
    "two_levels": {label: ON_TWO_HOSTS[label] for label in ("allreduce_shm", "int8_shm")},
}
EVERY_HOOK = [(kind, label) for kind, hooks in CONFIGURATIONS.items() for label in hooks]
OWN_TRANSPORT = [
    (kind, label) for kind, label in EVERY_HOOK if label.endswith("shm") or label.startswith("rpc")
]


@pytest.fixture(scope="module")
def runs(start_shared, without_native_hooks):
    def command(kind):
        return preloaded("abandoned_steps.py", json.dumps(CONFIGURATIONS[kind]))

    @functools.cache
    def run(kind):
        require(root=kind == "two_levels")
        options = {
            "native": {"hook": {"name": "rpc", "servers": 2}},
            "in_python": {"popen": without_native_hooks},
            "two_levels": {"env": TWO_HOSTS},
        }
        return start_shared(command(kind), len(RANKS), **options[kind]).wait()

    return run


def assert_gradients_are_right(runs, kind, label, case):
    hook = CONFIGURATIONS[kind][label]["name"]
    for rank in RANKS:
        errors = json.loads((runs(kind).folder / f"errors-{rank}.json").read_text())
        assert errors[label][case] < 1e-5 + LOSSY_TOLERANCE.get(hook, 0)
        assert runs(kind).metrics.hook_calls(model=label, hook=hook, rank=rank) > 30


@pytest.mark.parametrize("case", ["at_once", "bucket_views", "new_group"])
@pytest.mark.parametrize(("kind", "label"), EVERY_HOOK)
def test_the_next_steps_gradients_are_right(runs, kind, label, case):
    assert_gradients_are_right(runs, kind, label, case)


@pytest.mark.parametrize("case", ["late_sender", "late_sender_views"])
@pytest.mark.parametrize("label", SENDING)
def test_a_group_that_the_model_has_left_cannot_write_to_its_buckets(runs, label, case):
    assert_gradients_are_right(runs, "native", label, case)


def test_the_python_hook_warns_of_a_group_that_may_still_write_to_the_buckets(runs):
    assert "model allreduce_late has left a process group" in runs("in_python").log(1)
    assert "has left a process group" not in runs("native").log(1)


@pytest.mark.parametrize(("kind", "label"), OWN_TRANSPORT)
def test_on_ddpds_own_transports_the_ranks_may_fail_at_different_buckets(runs, kind, label):
    assert_gradients_are_right(runs, kind, label, "uneven")


@pytest.mark.parametrize(("kind", "label"), EVERY_HOOK)
def test_an_abandoned_step_is_not_counted(runs, kind, label):
    intervals = runs(kind).metrics.sum("ddpd_step_duration_seconds_count", model=label, rank=0)
    assert intervals == 2 + 4 - 1
