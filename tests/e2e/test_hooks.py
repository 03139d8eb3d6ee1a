"""One suite over every hook of the catalogue, on every transport that it has."""

import functools
import json

import pytest
import torch

from every_hook import (
    HOOKS,
    LOSSY_TOLERANCE,
    ON_TWO_HOSTS,
    SENDING,
    TWO_HOSTS,
    assert_near,
    ops_of,
    plain_gradients,
)
from harness import preloaded, require, some


class Suite:
    def __init__(self, layout, start, plain_of):
        if layout == "two_hosts":
            require(root=True)
            self.ranks, self.hooks, env = 3, ON_TWO_HOSTS, TWO_HOSTS
        else:
            self.ranks, self.hooks, env = layout, HOOKS, {}
        self.plain = plain_of(self.ranks)
        command = preloaded("hook_suite.py", json.dumps(self.hooks))
        run = start(command, self.ranks, hook={"name": "rpc", "servers": 2}, env=env).wait()
        self.metrics = run.metrics
        self.results = [torch.load(run.folder / f"gradients-{r}.pt") for r in range(self.ranks)]


@pytest.fixture(scope="module")
def suite_of(start_shared, tmp_path_factory):
    plain_of = functools.cache(
        lambda ranks: plain_gradients(ranks, tmp_path_factory.mktemp("torchrun"))
    )
    return functools.cache(lambda layout: Suite(layout, start_shared, plain_of))


@pytest.fixture(params=[1, 2, 3, "two_hosts"])
def suite(request, suite_of):
    return suite_of(request.param)


@pytest.mark.parametrize("label", SENDING)
def test_gradients_match_plain_ddp_within_the_hooks_tolerance(suite, label):
    found, expected = suite.results[0][label]["steps"], suite.plain["steps"]
    for step in some(expected.keys() - {"overflow"}):
        assert_near(HOOKS[label]["name"], found[step], expected[step], expected["first"])


@pytest.mark.parametrize("label", SENDING)
@pytest.mark.parametrize("divisor", ["join_initial", "join_active"])
def test_join_gives_plain_ddps_gradients(suite, label, divisor):
    hook = HOOKS[label]["name"]
    # PyTorch's stock hook always divides by the initial size, and ddpd runs it as it is.
    expected = suite.plain["join_initial" if hook == "python" else divisor]
    for step in some(expected):
        assert_near(hook, suite.results[0][label][divisor][step], expected[step], expected[0])


@pytest.mark.parametrize("label", SENDING)
def test_unused_parameters_get_plain_ddps_gradients(suite, label):
    expected = suite.plain["unused"]
    assert expected["first"].keys() - expected["unused"].keys() == {"dense.3"}
    found = suite.results[0][label]["unused"]
    for step in some(expected):
        assert_near(HOOKS[label]["name"], found[step], expected[step], expected["first"])


@pytest.mark.parametrize("label", SENDING)
@pytest.mark.parametrize("layout", [2, 3, "two_hosts"])
def test_replicas_are_bit_identical(suite_of, layout, label):
    results = suite_of(layout).results
    for replica in some(results[1:]):
        for case, steps in some(replica[label].items()):
            first = {step: results[0][label][case][step] for step in some(steps)}
            torch.testing.assert_close(steps, first, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("label", SENDING)
def test_an_infinity_on_one_rank_reaches_all(suite, label):
    for replica in suite.results:
        overflowed = replica[label]["steps"]["overflow"]
        assert not overflowed["dense.4"].isfinite().all()
        assert not overflowed["sparse.0.weight"].values().isfinite().all()


def test_noop_leaves_each_rank_its_own_gradient(suite):
    own = [replica["noop"]["steps"]["first"]["dense.4"] for replica in suite.results]
    torch.testing.assert_close(sum(own) / suite.ranks, suite.plain["steps"]["first"]["dense.4"])
    assert len({tuple(gradient.flatten().tolist()) for gradient in own}) == suite.ranks


@pytest.mark.parametrize("label", HOOKS)
def test_every_bucket_is_timed_under_its_true_op(suite, label):
    hook = HOOKS[label]["name"]
    dense, sparse = ops_of(suite.hooks[label])
    steps = len(suite.plain["steps"])
    for rank in range(suite.ranks):
        labels = {"model": label, "hook": hook, "rank": rank}
        assert suite.metrics.hook_labels("op", **labels) == {dense, sparse}
        assert suite.metrics.hook_calls(op=dense, **labels) >= 8 * (steps - 1)
        assert (
            suite.metrics.sum("ddpd_step_duration_seconds_count", model=label, rank=rank)
            == steps - 1
        )
        assert suite.metrics.sum("ddpd_hook_errors_total", **labels) == 0
        assert (suite.metrics.sum("ddpd_hook_saved_bytes_total", **labels) > 0) == (
            hook in LOSSY_TOLERANCE
        )
    assert suite.metrics.sum("ddpd_series_dropped_total") == 0
