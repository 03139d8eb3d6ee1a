"""Kills ranks of a script that uses ddpd.keep(), at random moments."""

import random
import time

import pytest

import kept_jobs
from harness import DEADLINE, wait_all, wait_for
from hosts import QUICK
from kept_jobs import command, passes, workdir

# The workers on each host, and whether they are on the simulated accelerator.
LAYOUTS = {
    "2 ranks": ([2], False),
    "3 ranks": ([3], False),
    "2 ranks on two hosts": ([1, 1], False),
    "3 ranks on two hosts": ([2, 1], False),
    "3 ranks on a device": ([3], True),
}


@pytest.fixture
def kill_at_random(request, start, tmp_path):
    """Kills a job's ranks. Returns its resumes, and whether it ends as an unbroken one does."""

    def launch(folder, layout, epochs=None):
        workers, simulated = LAYOUTS[layout]
        keys = {"workdir": workdir(folder, epochs), "restart": {"max": 100, "backoff": 0}}
        job = command(simulated, pause=0.002 if epochs is None else 0)
        if len(workers) == 1:
            return [start(job, workers[0], **keys)]
        start_node = request.getfixturevalue("start_node")
        keys["runs_dir"] = str(folder / "runs")
        return [start_node(n, job, count, QUICK, **keys) for n, count in enumerate(workers)]

    def run(layout, kills, seed):
        choices = random.Random(f"{layout} {seed}")
        folder, unbroken = tmp_path / f"broken-{seed}", tmp_path / f"unbroken-{seed}"
        nodes = launch(folder, layout)
        hosts = [
            node
            for node, count in zip(nodes, LAYOUTS[layout][0], strict=True)
            for _ in range(count)
        ]
        for attempt in range(kills):
            if attempt == 0 or choices.random() < 0.85:  # the others hit start-up, or the restoring
                kept_jobs.wait_for_passes(folder, 2, attempt)
            else:
                wait_for(
                    lambda n=attempt: len(nodes[0].events("attempt_started")) > n, "it", DEADLINE
                )
            time.sleep(choices.random() * 0.3)
            rank = choices.randrange(len(hosts))
            assert kept_jobs.kill_rank(hosts[rank], rank, attempt)
        kept_jobs.wait_for_passes(folder, 2, kills)
        epochs = kept_jobs.end_soon(folder)
        wait_all(nodes)
        wait_all(launch(unbroken, layout, epochs))

        assert all(node.metrics.hook_calls() > 0 for node in nodes)
        assert nodes[0].report["attempts"] == kills + 1
        ours, theirs = kept_jobs.result(folder), kept_jobs.result(unbroken)
        assert ours["tally"] == theirs["tally"] == {"passes": len(passes(unbroken))}
        assert ours["schedule"] == theirs["schedule"]
        resumes = nodes[0].events("resumed")
        assert {one["source"] for one in resumes} == {"memory"}
        return resumes, kept_jobs.is_same(ours, theirs)

    return run


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_few_kills_change_nothing_unless_ddpd_says_so(kill_at_random, layout):
    resumes, is_same = kill_at_random(layout, kills=4, seed=0)
    assert is_same or not all(one["exact"] for one in resumes)


@pytest.mark.long
@pytest.mark.parametrize("layout", LAYOUTS)
def test_95_of_100_kills_change_no_bit_and_lose_no_step(kill_at_random, layout):
    """In a job that ends with the right bits, all of its ten resumes were right."""
    misses, losses = 0, []
    for seed in range(10):
        resumes, is_same = kill_at_random(layout, kills=10, seed=seed)
        inexact = [one["lost"] for one in resumes if not one["exact"]]
        assert is_same or inexact
        misses += 0 if is_same else len(inexact)
        losses += inexact
    print(f"{layout}: {100 - misses} of 100 kills changed no bit; ddpd reported {losses}")
    assert misses <= 5
    assert not any("finished step" in loss for lost in losses for loss in lost)
