"""Runs scripts/parallel.py, and knows what each of its kinds of job must show."""

import json

import torch

from harness import preloaded, torchrun
from simulated import on_simulator, results_in

STEPS, BLOCKS, MICROBATCHES, BATCH = 16, 4, 4, 8
KINDS = ["fsdp", "hybrid", "tensor", "Schedule1F1B", "by_hand"]


def command(**job):
    if job.get("device") == "sim":
        return on_simulator("parallel.py", job)
    return preloaded("parallel.py", json.dumps(job))


def under_torchrun(folder, ranks, **job):
    torchrun(ranks, "--no-python", *command(**job), cwd=folder)
    return results_in(folder, ranks)


def assert_same_results(run, expected):
    for ours, theirs in zip(results_in(run.folder, len(expected)), expected, strict=True):
        torch.testing.assert_close(ours["weights"], theirs["weights"], rtol=0, atol=0)
        assert (ours["graphs"], ours["races"]) == (theirs["graphs"], theirs["races"])


def collectives_per_step(kind, rank, ranks):
    """Returns them by op and group."""
    if kind == "by_hand":
        return {("all_reduce", "default_pg"): 4 * BLOCKS}
    if kind == "tensor":  # the first block's input needs no gradient
        return {("all_reduce", "default_pg"): 2 * BLOCKS - 1}
    if kind.startswith("Schedule"):
        found = {("send", None): MICROBATCHES, ("recv", None): MICROBATCHES}
        if ranks > 2:
            found["reduce_scatter", "mesh_dp"] = 1 if rank < ranks // 2 else BLOCKS - 1
        return found
    group = None if kind == "fsdp" or ranks == 2 else "mesh_shard"
    found = {("all_gather", group): 2 * BLOCKS, ("reduce_scatter", group): BLOCKS}
    if kind == "hybrid":
        found["all_reduce", "mesh_replicate"] = BLOCKS
    return found


def assert_counts(run, kind, ranks):
    metrics = run.metrics
    passes = STEPS * (MICROBATCHES if kind.startswith("Schedule") else 1)
    for rank in range(ranks):
        assert metrics.sum("ddpd_step_duration_seconds_count", rank=rank) == STEPS - 1
        assert metrics.sum("ddpd_samples_total", rank=rank) == STEPS * BATCH
        for phase in ("forward", "backward"):
            assert (
                metrics.sum("ddpd_phase_duration_seconds_count", rank=rank, phase=phase) == passes
            )
        hook_calls = 0
        for (op, group), count in collectives_per_step(kind, rank, ranks).items():
            labels = {"rank": rank, "op": op} | ({"group": group} if group else {})
            found = metrics.sum("ddpd_collective_duration_seconds_count", **labels)
            # A pipeline's stages exchange a few messages to set themselves up.
            assert 0 <= found - STEPS * count <= (4 if op in ("send", "recv") else 0), labels
            hook_calls += STEPS * count if op == "reduce_scatter" else 0
        assert metrics.hook_calls(rank=rank) == hook_calls


def stragglers(run):
    return [(slow["rank"], slow["cause"]) for slow in run.report["straggler_details"]]
