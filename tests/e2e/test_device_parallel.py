"""Jobs without DDP on the simulated accelerator, which also checks their use of streams."""

import pytest

from harness import DEADLINE, wait_for
from parallel_jobs import (
    BLOCKS,
    KINDS,
    STEPS,
    assert_counts,
    assert_same_results,
    command,
    stragglers,
    under_torchrun,
)
from simulated import on_simulator, results_in

PACED = {"device": "sim", "block_seconds": 0.005, "settings": {"collective_seconds": 0.002}}
RANKS = {"fsdp": 2, "hybrid": 4, "tensor": 2, "Schedule1F1B": 4, "by_hand": 2}


@pytest.mark.parametrize("kind", KINDS)
def test_it_has_torchruns_weights_and_its_slow_device_is_named(start, tmp_path, kind):
    ranks = RANKS[kind]
    run = start(command(kind=kind, slow=[1, "forward", 0.06], **PACED), ranks).wait()
    assert_same_results(run, under_torchrun(tmp_path, ranks, kind=kind, device="sim"))
    assert_counts(run, kind, ranks)
    assert run.report["clock"] == "device"
    assert stragglers(run)[0] == (1, "forward")
    metrics = run.metrics
    assert metrics.sum("ddpd_worker_info", rank=1, gpu_uuid="sim-1") == 1
    assert metrics.sum("ddpd_worker_device_memory_bytes", rank=1) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_stuck_device_is_named_while_the_hosts_have_run_ahead(start, kind):
    stall = {"warn_after": "2s", "fail_after": "2s"}
    job = command(kind=kind, device="sim", steps=8, stuck=[1, 5])
    cause = start(job, RANKS[kind], stall=stall, stop_grace=1).wait(1).report["root_cause"]
    assert (cause["kind"], cause["rank"]) == ("stall", 1)
    assert "in step 5" in cause["detail"]


def test_fsdps_collectives_take_their_virtual_times_and_only_the_exposed_ones_are_waits(start):
    run = start(command(steps=8, **PACED), 2).wait()
    parts = run.report["step_time"]["ranks"]["0"]
    assert parts["forward"] == pytest.approx(BLOCKS * 0.005, rel=0.05)
    assert parts["backward"] == pytest.approx(BLOCKS * 0.01, rel=0.05)
    # Compute hides all but a step's first all-gather and its last reduce-scatter.
    assert parts["transfer"] + parts["late_rank"] == pytest.approx(2 * 0.002, rel=0.1)
    assert parts["whole"] == pytest.approx(
        float((run.folder / "seconds").read_text()) / 5, rel=0.02
    )
    for entry in run.report["latencies"]:
        if entry["labels"].get("op") in ("all_gather", "reduce_scatter"):
            assert entry["overall"]["p50"] == pytest.approx(0.002, rel=0.1)
    waited = run.metrics.sum("ddpd_collective_wait_seconds_total", rank=0, op="reduce_scatter")
    assert waited == pytest.approx(8 * 0.002, rel=0.1)


def test_with_one_hardware_queue_fsdps_step_is_no_longer_than_under_torchrun(start, tmp_path):
    job = PACED | {"steps": 8, "settings": {"collective_seconds": 0.004, "one_hardware_queue": 1}}
    run = start(command(**job), 2, env={"CUDA_DEVICE_MAX_CONNECTIONS": "1"}).wait()
    under_torchrun(tmp_path, 2, **job)
    ours, theirs = (float((folder / "seconds").read_text()) for folder in (run.folder, tmp_path))
    assert ours == pytest.approx(theirs, rel=0.01)
    assert run.metrics.hook_calls(rank=0) == 8 * BLOCKS
    assert run.stderr.count("have bytes and waits, but no durations") == 2


@pytest.mark.parametrize("hook", ["bf16", "int8"])
def test_a_lossy_hook_runs_on_fsdps_stream(start, tmp_path, hook):
    run = start(command(device="sim"), 2, hook=hook).wait()
    assert run.metrics.hook_calls(rank=0, hook=hook) == STEPS * BLOCKS
    exact, lossy = under_torchrun(tmp_path, 2, device="sim")[0], results_in(run.folder, 2)[0]
    errors = [(a - b).abs().max() for a, b in zip(exact["weights"], lossy["weights"], strict=True)]
    assert 0 < max(errors) < 2e-3
    assert lossy["races"] == exact["races"]


def test_each_message_of_a_coalesced_batch_is_timed_and_its_wait_ends(start):
    run = start(on_simulator("device_batch.py", 50), 2)
    count = "ddpd_collective_duration_seconds_count"
    wait_for(lambda: run.scrape().sum(count, op="all_reduce") == 2, "the exchange", DEADLINE)
    metrics = run.scrape()
    assert [metrics.sum(count, rank=0, op=op) for op in ("send", "recv")] == [50, 50]
    (run.folder / "go").touch()
    assert results_in(run.wait().folder, 2) == [list(range(50))] * 2
    by_collective = run.metrics.sum("ddpd_collective_wait_seconds_total")
    # A wait that never ended would be missing here, and all later ones too.
    assert run.metrics.sum("ddpd_comm_wait_seconds_total") == pytest.approx(by_collective)
