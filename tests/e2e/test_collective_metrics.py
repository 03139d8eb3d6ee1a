"""Every collective of c10d is timed, by op, backend and group."""

import pytest

from harness import preloaded


@pytest.fixture(scope="module")
def run(start_shared):
    return start_shared(preloaded("every_collective.py"), 2).wait()


@pytest.mark.parametrize(
    ("op", "calls", "size"),
    [
        ("all_reduce", 2, 32),
        ("all_gather", 2, 64),
        ("reduce_scatter", 1, 32),
        ("broadcast", 1, 16),
        ("reduce", 1, 16),
        ("gather", 1, 32),
        ("scatter", 1, 32),
        ("all_to_all", 1, 16),
        ("barrier", 2, 0),
        ("send", 1, 16),
        ("recv", 1, 16),
    ],
)
def test_each_is_counted_once_with_its_bytes(run, op, calls, size):
    labels = {"rank": 0, "op": op, "backend": "gloo", "group": "each"}
    assert run.metrics.sum("ddpd_collective_duration_seconds_count", **labels) == calls
    assert run.metrics.sum("ddpd_collective_bytes_total", **labels) == size


def length_and_wait(run, group):
    names = ("ddpd_collective_duration_seconds_sum", "ddpd_collective_wait_seconds_total")
    return [run.metrics.sum(name, rank=0, group=group) for name in names]


def test_only_the_time_for_which_it_blocks_the_training_thread_is_a_wait(run):
    length, wait = length_and_wait(run, "late")
    assert length >= wait > 0.5
    assert max(length_and_wait(run, "hidden")) < 0.5
    length, wait = length_and_wait(run, "background")
    assert (length > 0.5, wait) == (True, 0)


def test_the_collectives_waits_add_up_to_the_ranks(run):
    by_collective = run.metrics.sum("ddpd_collective_wait_seconds_total", rank=0)
    assert by_collective == pytest.approx(run.metrics.sum("ddpd_comm_wait_seconds_total", rank=0))
    assert "timed out" in run.log(0)


def test_groups_that_are_made_in_a_loop_share_one_label(run):
    groups = {found["group"] for found, _ in run.metrics.select("ddpd_collective_bytes_total")}
    assert "more" in groups
    assert len(groups) <= 17
