"""One suite over every hook of the catalogue, on every transport that it has."""

import json
import re

import pytest
import torch

from harness import ddpd, script, torchrun

STOCK = "torch.distributed.algorithms.ddp_comm_hooks.default_hooks"
OPTIONS = {
    "rpc": [
        {"servers": 1, "reduce": "batch", "transport": "shm"},
        {"servers": 2, "reduce": "on_arrival", "transport": "shm"},
        {"servers": 2, "reduce": "batch", "transport": "process_group"},
        {"servers": 1, "reduce": "on_arrival", "transport": "process_group"},
    ],
    "sparse_rpc": [{"servers": 2, "transport": t} for t in ("shm", "process_group")],
    "powersgd": [{"start_step": 0, "transport": t} for t in ("shm", "process_group")],
    "python": [{"function": f"{STOCK}:allreduce_hook"}],
}
# Of a gradient's norm. The suite's matrices have rank 1 on each rank, which PowerSGD can hold.
LOSS = {"fp16": 2e-3, "bf16": 2e-2, "int8": 4e-2, "powersgd": 2e-2}
ROUNDING = {torch.float64: 1e-14, torch.float32: 1e-6, torch.half: 2e-3, torch.bfloat16: 2e-2}


def every_configuration():
    for entry in re.split(r"\n(?=\w)", ddpd("hooks").stdout):
        name = entry.split()[0]
        routes = [{"transport": t} for t in ("shm", "process_group")]
        for options in OPTIONS.get(name, routes if "    transport:" in entry else [{}]):
            label = "_".join([name, *(str(v) for k, v in options.items() if k != "function")])
            yield label, {"name": name, **options}


HOOKS = dict(every_configuration())
SENDING = [label for label in HOOKS if label != "noop"]


class Suite:
    def __init__(self, ranks, start, folder):
        self.ranks = ranks
        torchrun(ranks, *script("hook_suite.py", '{"plain": {}}')[1:], cwd=folder)
        self.plain = torch.load(folder / "gradients-0.pt")["plain"]
        command = script("hook_suite.py", json.dumps(HOOKS))
        run = start(command, ranks, hook={"name": "rpc", "servers": 2}).wait()
        self.metrics = run.metrics
        self.results = [torch.load(run.folder / f"gradients-{r}.pt") for r in range(ranks)]


@pytest.fixture(scope="module", params=[1, 2, 3])
def suite(request, start_shared, tmp_path_factory):
    return Suite(request.param, start_shared, tmp_path_factory.mktemp("torchrun"))


def assert_near(hook, found, expected, typical):
    assert found.keys() == expected.keys()
    for name, gradient in found.items():
        assert gradient.dtype == expected[name].dtype
        allowed = ROUNDING[gradient.dtype] + (0 if gradient.is_sparse else LOSS.get(hook, 0))
        error = gradient.to_dense().double() - expected[name].to_dense().double()
        # Small parameters share a block of int8 with their neighbours, whose values are about 1.
        size = max(typical[name].to_dense().double().norm(), gradient.numel() ** 0.5)
        assert error.norm() <= allowed * size, name
        if expected[name].is_sparse:
            assert torch.equal(gradient.indices(), expected[name].indices()), name


@pytest.mark.parametrize("label", SENDING)
def test_gradients_are_plain_ddps_within_the_hooks_loss(suite, label):
    for step, found in suite.results[0][label]["steps"].items():
        if step != "overflow":
            assert_near(
                HOOKS[label]["name"],
                found,
                suite.plain["steps"][step],
                suite.plain["steps"]["first"],
            )


@pytest.mark.parametrize("label", SENDING)
@pytest.mark.parametrize("divisor", ["join_initial", "join_active"])
def test_join_gives_plain_ddps_gradients(suite, label, divisor):
    hook = HOOKS[label]["name"]
    # PyTorch's stock hook always divides by the initial size, and ddpd runs it as it is.
    expected = suite.plain["join_initial" if hook == "python" else divisor]
    for step, found in suite.results[0][label][divisor].items():
        assert_near(hook, found, expected[step], expected[0])


@pytest.mark.parametrize("label", SENDING)
def test_replicas_are_bit_identical(suite, label):
    for replica in suite.results[1:]:
        for case, steps in replica[label].items():
            first = {step: suite.results[0][label][case][step] for step in steps}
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
    assert not any(torch.equal(own[0], other) for other in own[1:])


@pytest.mark.parametrize("label", HOOKS)
def test_every_bucket_is_timed_under_its_true_op(suite, label):
    hook = HOOKS[label]["name"]
    carrier = "shm" if HOOKS[label].get("transport") == "shm" else "gloo"
    dense, sparse = {
        "rpc": ("rpc_dense", "rpc_sparse"),
        "sparse_rpc": (f"{carrier}_dense_allreduce", "rpc_sparse"),
        "python": ("custom_dense", "custom_sparse"),
        "noop": ("none", "none"),
    }.get(hook, (f"{carrier}_dense_allreduce", f"{carrier}_sparse_allreduce"))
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
        assert (suite.metrics.sum("ddpd_hook_saved_bytes_total", **labels) > 0) == (hook in LOSS)
    assert suite.metrics.sum("ddpd_series_dropped_total") == 0
