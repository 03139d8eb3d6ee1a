"""Gradients are averaged in place, or scaled in the reducer's copy, and a script cannot tell."""

import pytest
import torch

from harness import preloaded, some, torchrun

IN_PLACE = ["same_tensors", "zeroed", "channels_last", "read_in_mid_backward"]
COPIED = [
    "read_long_after_the_last_bucket",
    "replaced_in_mid_backward",
    "changed_in_mid_backward",
    "changed_through_data",
    "changed_after_ddps_hook",
    "one_memory_for_two",
    "batched_copies",
]
ALIKE = [*IN_PLACE, *COPIED, "views_of_buckets", "one_rank_fails_after_its_last_bucket"]
COMMAND = ("gradients_as_seen.py", *ALIKE, "changed_from_step_2")


def load(folder):
    return [torch.load(folder / f"seen-{rank}.pt") for rank in range(2)]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    torchrun(2, "--no-python", *preloaded(*COMMAND), cwd=folder)
    return load(folder)


@pytest.fixture(scope="module")
def runs(start_shared):
    return {
        transport: start_shared(
            preloaded(*COMMAND), 2, hook={"name": "allreduce", "transport": transport}
        ).wait()
        for transport in ("shm", "process_group")
    }


def differences(found, expected):
    """Two ranks' mean does not depend on the order of its sum, so no tolerance is needed."""
    pairs = enumerate(zip(some(found), expected, strict=True))
    return [i for i, (a, b) in pairs if not (torch.equal(a, b) if torch.is_tensor(a) else a == b)]


@pytest.mark.parametrize("case", ALIKE)
@pytest.mark.parametrize("transport", ["shm", "process_group"])
def test_a_script_sees_what_it_sees_under_torchrun(plain, runs, transport, case):
    for found, expected in zip(load(runs[transport].folder), plain, strict=True):
        assert differences(found[case][1], expected[case][1]) == []
    model = "Sequential" if case == "channels_last" else case
    assert runs[transport].metrics.hook_calls(model=model, rank=0) >= 4


@pytest.mark.parametrize("case", IN_PLACE + COPIED)
def test_buckets_are_copied_back_only_where_they_must_be(plain, runs, case):
    assert plain[0][case][0] > 0
    assert (load(runs["shm"].folder)[0][case][0] == 0) == (case in IN_PLACE)


def test_the_cases_do_what_they_say(plain):
    assert plain[0]["one_memory_for_two"][1][-1] is True
    assert plain[1]["one_rank_fails_after_its_last_bucket"][1][-2] == "failed"


def test_a_late_change_in_mid_backward_is_reported_and_affects_one_step(plain, runs):
    found, expected = (r[0]["changed_from_step_2"][1] for r in (load(runs["shm"].folder), plain))
    assert len(differences(found, expected)) == 2  # that gradient, in its step and in the next
    assert runs["shm"].log(0).count("has changed a gradient in the middle of backward") == 1
    assert "has changed a gradient" not in runs["process_group"].log(0)


def test_a_bucket_that_waits_for_the_end_of_backward_does_not_lower_the_bandwidth(start):
    metrics = start(preloaded("held_bucket.py"), 2).wait().metrics
    assert metrics.sum("ddpd_hook_duration_seconds_sum", rank=0) > 3
    assert 0 < min(metrics.sum("ddpd_hook_busy_seconds_total", rank=r) for r in range(2)) < 1.5
