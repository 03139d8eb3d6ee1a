"""The job's hook on FSDP2's reduce-scatter, and on models to which it cannot apply."""

import json

import pytest

from harness import DEADLINE, ddpd, preloaded, wait_for
from parallel_jobs import BLOCKS, STEPS, assert_same_results, command, under_torchrun
from simulated import results_in


@pytest.mark.parametrize(
    ("hook", "tolerance", "share_sent"),
    [("bf16", 6e-3, 0.5), ("fp16", 1e-3, 0.5), ("int8", 2e-2, 0.27)],
)
def test_a_lossy_hook_gives_the_mean_gradient_for_fewer_bytes(start, hook, tolerance, share_sent):
    run = start(preloaded("fsdp_gradients.py"), 3, hook=hook).wait()
    found = results_in(run.folder, 3)[0]
    exact, overflowed = found.pop("exact"), found.pop("overflowed")
    errors = {name: (value - exact).norm() / exact.norm() for name, value in found.items()}
    assert errors.pop("in_bf16") < tolerance + 6e-3
    assert 1e-5 < min(errors.values()) <= max(errors.values()) < tolerance
    assert not overflowed.isfinite().all()
    if hook == "int8":  # its rounding has no bias
        assert errors["many_steps"] < errors["one_step"] / 5

    metrics = run.metrics
    assert metrics.hook_calls(rank=0, hook=hook, op="gloo_dense_reduce_scatter") == 37
    sent = metrics.sum("ddpd_hook_sent_bytes_total") / metrics.sum("ddpd_hook_gradient_bytes_total")
    assert sent == pytest.approx(share_sent, abs=0.02)
    assert run.stderr.count("ddpd: warning") == 1
    (overflow,) = run.report["findings"]
    assert (overflow["kind"], overflow["ranks"], overflow["step"]) == ("non_finite", [1], 36)


@pytest.mark.parametrize(
    ("kind", "hook", "reason"),
    [
        ("fsdp", "powersgd", "FSDP2 can use allreduce, bf16, fp16, int8 and noop"),
        ("tensor", "bf16", "it applies only to DDP, and to the reduce-scatter of FSDP2"),
    ],
)
def test_a_hook_that_cannot_apply_says_so_at_the_first_step(start, tmp_path, kind, hook, reason):
    run = start(command(kind=kind, stuck=[0, 1]), 2, hook=hook)
    warning = f"hook {hook} does not apply to model Net, which trains as it would without it: "
    wait_for(lambda: warning + reason in run.stderr, "the warning", DEADLINE)
    refusal = run.client("switch-hook", "fp16", code=1).stderr
    assert "trains a model without DDP, whose hook is chosen when the job starts" in refusal
    (run.folder / "go").touch()
    assert run.wait().stderr.count(warning) == 1
    assert_same_results(run, under_torchrun(tmp_path, 2, kind=kind))
    assert run.metrics.hook_calls(rank=0, hook="allreduce") == (kind == "fsdp") * STEPS * BLOCKS


@pytest.mark.parametrize(
    ("policy", "label", "warning"),
    [
        ("auto", "script:OwnReduceScatter", "script_hook: override replaces it"),
        ("override", "bf16", "the job's hook replaces OwnReduceScatter"),
    ],
)
def test_the_scripts_own_reduce_scatter_stays_unless_it_is_overridden(
    start, policy, label, warning
):
    run = start(command(kind="custom_fsdp"), 2, hook="bf16", script_hook=policy).wait()
    assert run.metrics.hook_labels("hook") == {label}
    assert warning in run.stderr


def test_compare_tries_the_hooks_that_apply_and_says_which_do_not(tmp_path):
    (tmp_path / "job.yaml").write_text(
        json.dumps({"command": command(steps=40), "workers_per_node": 2})
    )
    result = ddpd("compare", tmp_path / "job.yaml", "--hooks=int8,powersgd", "--steps=10", "--json")
    trials = {trial["hook"]: trial for trial in json.loads(result.stdout)["trials"]}
    assert trials["powersgd"]["failure"] == "the hook does not apply to this model"
    assert trials["int8"]["sent_bytes"] > trials["noop"]["sent_bytes"] == 0
