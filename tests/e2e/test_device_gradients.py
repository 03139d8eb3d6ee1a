"""Every hook gives plain DDP's gradients on the simulated accelerator, and breaks no rule."""

import functools

import pytest
import torch

from every_hook import HOOKS, LOSSY_TOLERANCE
from harness import some
from simulated import KINDS, results_in, under_torchrun
from steady import wait_for_steps

RANKS = 3
SCRIPT = "device_gradients.py"
SCENARIOS = [
    "plain",
    "bucket_views",
    "unused_parameters",
    "static_graph",
    "checkpointed",
    "no_sync",
    "join_by_initial_size",
    "join_by_active_ranks",
    "on_a_side_stream",
    "exception_in_backward",
    "grad_scaler",
]
# The first configuration of each hook of the catalogue that suits a device.
ON_DEVICE = {
    hook["name"]: hook
    for hook in reversed(HOOKS.values())
    if hook.get("transport") != "shm" and hook["name"] != "noop"
}
ON_DEVICE["powersgd"] = ON_DEVICE["powersgd"] | {"rank": 6}  # three ranks, two passes in no_sync
HOOKS_OF = {"native": list(ON_DEVICE), "in_python": ["allreduce", "python"]}


def scenarios_of(hook):
    if hook == "python":  # PyTorch's stock hook always divides by the initial size
        return [name for name in SCENARIOS if name != "join_by_active_ranks"]
    return SCENARIOS + (["sparse"] if hook in ("hybrid", "rpc", "sparse_rpc") else [])


CASES = [(k, hook, name) for k in KINDS for hook in HOOKS_OF[k] for name in scenarios_of(hook)]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    argument = {"hooks": {"plain": [None, [*SCENARIOS, "sparse"]]}}
    return under_torchrun(tmp_path_factory.mktemp("torchrun"), SCRIPT, argument, RANKS)


def run_hooks(simulate, kind, scenarios, ranks=RANKS, **settings):
    hooks = {hook: [ON_DEVICE[hook], names] for hook, names in scenarios.items()}
    job_hook = {"name": "rpc", "servers": 2} if kind == "native" else "allreduce"
    run = simulate(kind, SCRIPT, {"hooks": hooks, "settings": settings}, ranks, hook=job_hook)
    return run.wait().metrics, results_in(run.folder, ranks)


@pytest.fixture(scope="module")
def trained(simulate):
    return functools.cache(
        lambda kind: run_hooks(simulate, kind, {h: scenarios_of(h) for h in HOOKS_OF[kind]})
    )


def assert_near(found, expected, tolerance):
    for one, wanted in some(zip(found, expected, strict=True)):
        assert (one - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize(("kind", "hook", "scenario"), CASES)
def test_gradients_are_plain_ddps_with_no_race(plain, trained, kind, hook, scenario):
    metrics, results = trained(kind)
    for rank in range(RANKS):
        gradients, _, errors = results[rank][hook, scenario]
        assert errors == []
        assert_near(gradients, plain[rank]["plain", scenario][0], LOSSY_TOLERANCE.get(hook, 1e-6))
        assert all(map(torch.equal, gradients, results[0][hook, scenario][0]))
        number = scenarios_of(hook).index(scenario) + 1
        model = hook if number == 1 else f"{hook}_{number}"
        assert metrics.hook_calls(model=model, hook=hook, rank=rank) >= 4


@pytest.mark.parametrize(("kind", "hook", "scenario"), CASES)
def test_the_host_waits_in_backward_only_for_what_goes_through_its_memory(
    plain, trained, kind, hook, scenario
):
    own, usual = trained(kind)[1][0][hook, scenario][1], plain[0]["plain", scenario][1]
    assert (own["host waits"] > usual["host waits"]) == (hook == "rpc" or scenario == "sparse")
    assert own["pageable async copies"] == usual["pageable async copies"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("non_finite", ["off", "warn"])
def test_scaling_and_checking_add_no_op_to_backwards_stream(plain, simulate, kind, non_finite):
    """The replicas' checksums are on that stream, but only in a few steps."""
    argument = {"hooks": {"allreduce": [ON_DEVICE["allreduce"], ["plain"]]}, "settings": {}}
    guard = {"non_finite": non_finite, "replicas": "off"}
    run = simulate(kind, SCRIPT, argument, RANKS, guard=guard).wait()
    assert run.metrics.hook_calls() > 0
    own = results_in(run.folder, RANKS)[0]["allreduce", "plain"][1]
    usual = plain[0]["plain", "plain"][1]
    assert own["ops on the default stream"] == usual["ops on the default stream"]
    assert own["collectives"] == usual["collectives"] > 0
    if non_finite == "off":  # only the hook in Python needs an op of its own to scale a bucket
        assert own["ops on other streams"] == (0 if kind == "native" else own["collectives"])
    else:
        assert own["ops on other streams"] > own["collectives"]


@pytest.mark.parametrize("kind", KINDS)
def test_no_timing_event_is_recorded_while_the_gil_is_held(trained, kind):
    counts = trained(kind)[1][0]["counts"]
    assert counts["timing events"] > 0
    assert counts["timing events under the GIL"] == 0


@pytest.mark.parametrize(
    ("kind", "hooks"),
    [("native", ["allreduce", "fp16", "int8", "rpc"]), ("in_python", ["allreduce"])],
)
def test_without_our_streams_waits_there_are_races(simulate, kind, hooks):
    scenarios = {hook: ["plain"] for hook in hooks}
    _, results = run_hooks(simulate, kind, scenarios, ranks=2, drop_high_priority_waits=1)
    for hook in hooks:
        assert any("on high" in error for error in results[0][hook, "plain"][2]), hook


def test_live_switches_through_every_hook(plain, simulate):
    run = simulate("native", SCRIPT, {"hooks": {"live": [None, ["until_stopped"]]}}, RANKS)
    hooks = [name for name in ON_DEVICE if name != "allreduce"]
    for name in [*hooks, "allreduce"]:
        wait_for_steps(run.folder, 2)
        options = ", ".join(f"{key}: '{value}'" for key, value in ON_DEVICE[name].items())
        assert "switched to hook" in run.client("switch-hook", f"{{{options}}}").stdout
    (run.folder / "stop").touch()
    assert run.wait().metrics.hook_labels("hook") == set(ON_DEVICE)
    results = [result["live", "until_stopped"] for result in results_in(run.folder, RANKS)]
    for gradients, _, errors in results:
        assert errors == []
        expected = plain[0]["plain", "plain"][0][:1] * len(results[0][0])
        assert_near(gradients, expected, max(LOSSY_TOLERANCE.values()))
        assert all(map(torch.equal, gradients, results[0][0]))
