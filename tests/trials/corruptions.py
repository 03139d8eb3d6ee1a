"""Trials in which a rank's gradients or replica are corrupted, which the guard must find."""

import random

from launching import Outcome, final_report

FINDINGS = {
    "nan_in_batch": "non_finite",
    "one_nan": "non_finite",
    "one_inf": "non_finite",
    "flipped_bit": "diverged",
    "swapped_values": "diverged",
    "other_learning_rate": "diverged",
    "bypasses_wrapper": "unreduced",
    "always_no_sync": "unreduced",
}
_KINDS = [*FINDINGS, "flipped_bit", "nan_in_batch"]
_HOOKS = ["allreduce", "allreduce", "bf16", "int8", "powersgd"]


def corruption_trial(seed):
    choices = random.Random(seed)
    kind = _KINDS[seed % len(_KINDS)]
    ranks = choices.choice([2, 3, 4])
    parallel = "fsdp" if seed % len(_KINDS) == len(_KINDS) - 1 else "ddp"
    return {
        "seed": seed,
        "kind": kind,
        "device": "sim" if parallel == "ddp" and choices.random() < 0.4 else "cpu",
        "ranks": ranks,
        "hosts": choices.choice([1, 1, 2]),
        "parallel": parallel,
        "hook": choices.choice(_HOOKS) if parallel == "ddp" else "allreduce",
        "culprit": choices.randrange(ranks),
        "step": choices.randrange(70),
        "parameter": f"{choices.randrange(3)}.0.{choices.choice(['weight', 'bias'])}",
    }


def run_corruption_trial(launcher, trial):
    """Right means: the first finding has the right kind, ranks, step and parameter."""
    with launcher.job("corrupting.py", trial, hook=trial["hook"]) as run:
        report = final_report(run)
    kind = FINDINGS[trial["kind"]]
    assert report["exit_code"] == 0, run.stderr
    assert (run.metrics.hook_calls() > 0) == (kind != "unreduced")
    if not report["findings"]:
        return Outcome("missed")
    (found, *_) = sorted(report["findings"], key=lambda finding: finding["step"])
    has_no_majority = kind == "unreduced" or (kind == "diverged" and trial["ranks"] == 2)
    ranks = list(range(trial["ranks"])) if has_no_majority else [trial["culprit"]]
    start = trial["step"] if kind != "unreduced" and trial["kind"] != "other_learning_rate" else 0
    is_right = (found["kind"], found["ranks"], found["model"]) == (kind, ranks, "Net")
    is_right &= 0 <= found["step"] - start <= (100 if kind == "diverged" else 0)
    if trial["kind"] in ("one_nan", "one_inf", "flipped_bit", "swapped_values"):
        is_right &= found["parameter"] == trial["parameter"]
    return Outcome("right") if is_right else Outcome("wrong", str(report["findings"]))
