"""The guard against gradients that are not finite, and replicas that differ."""

import pytest

from corruptions import corruption_trial
from harness import ddpd, preloaded, wait_for
from launching import WORKERS
from simulated import KINDS


def findings_of(run):
    return {(f["model"], f["kind"]): f for f in run.report["findings"]}


@pytest.fixture(params=KINDS)
def guarded(request, start, without_native_hooks):
    def begin(scenario, ranks=2, **keys):
        popen = without_native_hooks if request.param == "in_python" else None
        return start(preloaded("guarded.py", scenario), ranks, popen=popen, **keys)

    return begin


def test_what_differs_or_overflows_on_purpose_is_no_finding(guarded):
    run = guarded("no_faults", guard={"non_finite": "fail", "replicas": "fail"}).wait()
    assert len(run.metrics.hook_labels("model")) == 11
    assert run.report["findings"] == []
    assert "guard" not in run.stderr.replace("guarded.py", "")
    assert {value for _, value in run.metrics.select("ddpd_guard_findings_total")} == {0}


def test_each_models_fault_is_found_and_the_run_is_no_bare_success(guarded):
    run = guarded("faults", 3).wait()
    assert run.metrics.hook_calls(model="Generator") > 0
    found = {key: (f["ranks"], f["step"], f["parameter"]) for key, f in findings_of(run).items()}
    assert found == {
        ("Unfrozen", "diverged"): ([0, 1, 2], 4, "1.weight"),
        ("Bypassed", "diverged"): ([0, 1, 2], 5, "0.weight"),
        ("Critic", "unreduced"): ([0, 1, 2], 0, None),
        ("Accumulating", "non_finite"): ([1], 5, "0.bias"),
        ("Sparse", "non_finite"): ([1], 3, "0.weight"),
        ("Half", "non_finite"): ([1], 7, "0.bias"),
        ("Scaled", "non_finite"): ([1], 10, "0.bias"),
    }
    assert run.metrics.sum("ddpd_guard_findings_total", kind="non_finite") == 4
    assert len(run.events("finding")) == len(found)
    for text in (run.stderr, ddpd("report", run.path).stdout):
        assert (
            "(exit code 0), but the guard has 7 findings: diverged, non_finite, unreduced" in text
        )


def test_a_bad_gradient_that_crashes_all_ranks_is_traced_to_its_rank(guarded):
    run = guarded("nan_then_crash", guard={"non_finite": "fail"}).wait(1)
    assert run.metrics.hook_calls(rank=1) == 10
    cause = run.report["root_cause"]
    assert (cause["kind"], cause["rank"], cause["certain"]) == ("non_finite", 1, True)


@pytest.mark.parametrize(
    ("fault", "ranks", "step"),
    [("other_seeds", ([0, 2, 4], [1, 3, 5]), 1), ("flipped_bit", ([3],), 16)],
)
def test_the_replicas_of_a_shard_are_compared(start, fault, ranks, step):
    run = start(preloaded("guarded.py", f"hybrid_with_{fault}"), 6).wait()
    assert run.metrics.hook_calls(model="Hybrid") > 0
    (found,) = run.report["findings"]
    assert (found["kind"], found["step"], found["parameter"]) == ("diverged", step, "1.weight")
    assert found["ranks"] in ranks


def test_fail_ends_each_attempt_on_all_nodes(start_node):
    keys = {"guard": {"non_finite": "fail"}, "restart": {"max": 1, "backoff": 0}}
    runs = [start_node(node, preloaded("guarded.py", "endless_nan"), **keys) for node in (0, 1)]
    for run in runs:
        assert run.wait(1).metrics.hook_calls() > 20
        assert [(e["attempt"], e["ranks"]) for e in run.events("finding")] == [(0, [1]), (1, [1])]
        assert "error: the guard found that in step 9" in run.stderr
    cause = runs[0].report["root_cause"]
    assert (cause["kind"], cause["rank"], cause["host"]) == ("non_finite", 1, "gpu02")


def test_status_shows_a_finding_while_the_job_runs_and_after_it(serve):
    service = serve()
    service.submit("nan", preloaded("guarded.py", "endless_nan"), workers_per_node=2)
    (finding,) = wait_for(lambda: service.job("nan").get("findings"), "the finding")
    assert (finding["kind"], finding["ranks"], finding["step"]) == ("non_finite", [1], 9)
    rows = service.client("status", "nan").stdout.splitlines()
    assert [row.split()[0] for row in rows if row.endswith("non_finite")] == ["nan", "1"]
    assert service.scrape().hook_calls() > 0
    service.client("stop", "nan")

    command = preloaded("guarded.py", "faults")
    ended = service.submit("faults", command, "--wait", workers_per_node=2)
    assert "succeeded: the guard has 7 findings" in ended.stdout


def test_off_finds_nothing(start):
    off = {"non_finite": "off", "replicas": "off"}
    run = start(preloaded("guarded.py", "faults"), 2, guard=off).wait()
    assert run.metrics.hook_calls() > 0
    assert run.report["findings"] == []


def test_replicas_are_not_compared_after_a_switch_to_noop(start):
    run = start(preloaded("guarded.py", "endless"), 2)
    wait_for(lambda: run.scrape().hook_calls() > 0, "a step")
    run.client("switch-hook", "noop")
    wait_for(lambda: run.scrape().hook_calls(hook="noop", rank=0) > 300, "some comparisons")
    run.client("stop")
    assert run.wait(143).report["findings"] == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("fault", "finding"), [("one_inf", "non_finite"), ("flipped_bit", "diverged")]
)
def test_faults_are_found_on_a_device(simulate, kind, fault, finding):
    trial = corruption_trial(0) | {"kind": fault, "device": "sim", "culprit": 2, "step": 9}
    run = simulate(kind, WORKERS / "corrupting.py", trial, 3).wait()
    assert run.metrics.hook_calls() > 0
    (found,) = run.report["findings"]
    assert (found["kind"], found["ranks"], found["parameter"]) == (finding, [2], trial["parameter"])
    assert found["step"] == (9 if fault == "one_inf" else 16)
