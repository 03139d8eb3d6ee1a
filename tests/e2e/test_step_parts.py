"""The parts of a step outside forward and backward, and what each worker uses."""

import json
import re

import psutil
import pytest

from harness import DEADLINE, preloaded, script, wait_for

STEPS = 12
REST = ("data", "optimizer", "gc", "checkpoint", "other")


def run_with(start, kind, **delays):
    return start(preloaded("step_parts.py", kind, json.dumps(delays)), 2).wait()


@pytest.mark.parametrize("kind", ["ddp", "fsdp", "closure"])
def test_known_delays_are_measured_and_the_parts_add_up_to_the_step(start, kind):
    delays = {"data": 0.15, "optimizer": 0.25, "gc": 0.15, "checkpoint": 0.4, "forward": 0.05}
    run = run_with(start, kind, **delays)
    metrics, report = run.metrics, run.report
    for rank in range(2):
        spent = json.loads((run.folder / f"spent-{rank}.json").read_text())
        for part in REST[:-1]:
            found = metrics.sum("ddpd_step_part_seconds_total", rank=rank, part=part)
            assert found == pytest.approx(spent[part], rel=0.1), part
        assert metrics.sum("ddpd_samples_total", rank=rank) == STEPS * 8 - 3

        parts = report["step_time"]["ranks"][str(rank)]
        assert 0.05 <= parts["forward"] < 0.05 + delays["gc"]
        assert sum(parts[part] for part in REST) == pytest.approx(parts["rest"])
        assert 0 < parts["other"] < 0.1 * parts["whole"]
        step = metrics.mean("ddpd_step_duration_seconds", rank=rank, model="Net")
        assert parts["whole"] == pytest.approx(step, rel=0.01)
    assert report["samples_per_second"] == pytest.approx(8 / step, rel=0.1)
    assert metrics.hook_calls(rank=0) >= (0 if kind == "closure" else STEPS)


def test_a_job_is_told_if_all_its_ranks_wait_for_data(start):
    run = run_with(start, "ddp", data=0.2)
    assert "Every rank waits for data, for at least" in run.stderr
    assert "Try a higher num_workers" in run.stderr
    assert run.metrics.hook_calls(rank=0, model="Net") >= STEPS
    assert "waits for data" not in run_with(start, "ddp", optimizer=0.2).stderr


def test_without_an_optimizer_a_step_ends_at_the_next_forward_pass(start):
    metrics = run_with(start, "no_optimizer").metrics
    assert metrics.sum("ddpd_step_duration_seconds_count", rank=0) == STEPS - 2
    assert metrics.sum("ddpd_collective_duration_seconds_count", rank=0) == STEPS * 6


def test_zeros_broadcasts_are_waits_of_the_script_and_no_part_of_the_optimizer(start):
    run = run_with(start, "zero", optimizer=0.1)
    metrics = run.metrics
    assert metrics.hook_calls(rank=0) >= STEPS
    assert metrics.sum("ddpd_collective_duration_seconds_count", op="broadcast", rank=0) > STEPS * 6
    in_broadcasts = metrics.sum("ddpd_collective_wait_seconds_total", op="broadcast")
    not_for_gradients = (
        metrics.sum("ddpd_comm_wait_seconds_total", source=source)
        for source in ("script", "buffers")
    )
    assert 0 < in_broadcasts <= sum(not_for_gradients)


def test_a_workers_memory_and_cpu_time_are_those_of_its_process(start):
    run = start(script("parallel.py", '{"stuck": [0, 3]}'), 2)
    wait_for((run.folder / "stuck").exists, "a pause", DEADLINE)
    process = psutil.Process(run.pid_of(0))

    def agrees():
        metrics, times = run.scrape(), process.cpu_times()
        found = [
            metrics.sum(f"ddpd_worker_{name}", rank=0)
            for name in ("resident_memory_bytes", "cpu_seconds_total")
        ]
        return found == pytest.approx(
            [process.memory_info().rss, times.user + times.system], rel=0.05
        )

    wait_for(agrees, "the worker's usage")
    assert run.scrape().hook_calls(rank=0) > 0


def test_collectives_parts_and_usage_are_at_most_a_third_of_a_ddp_ranks_series(start):
    metrics = run_with(start, "zero", checkpoint=0).metrics
    names = [name for name, labels in metrics.samples if ("rank", "0") in labels]
    theirs = re.compile(r"ddpd_(collective|step_part|samples|worker_(?!up|stalled))")
    added = sum(bool(theirs.match(name)) for name in names)
    assert metrics.hook_calls(rank=0) >= STEPS
    assert 0 < added <= (len(names) - added) / 2
