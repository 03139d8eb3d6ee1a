"""Runs scripts/kept.py, and compares what it leaves with an unbroken run."""

import itertools
import json
import os
import signal
from typing import NamedTuple

import torch

from harness import DEADLINE, preloaded, wait_for
from simulated import on_simulator

BATCHES = 6
RESTARTS = {"max": 12, "backoff": 0}


def command(simulated=False, **options):
    if simulated:
        return on_simulator("kept.py", options)
    return preloaded("kept.py", json.dumps(options))


def workdir(folder, epochs=None):
    folder.mkdir(parents=True, exist_ok=True)
    if epochs is not None:
        (folder / "draft").write_text(str(epochs))
        (folder / "draft").rename(folder / "epochs")
    return str(folder)


def logged(folder, name, rank):
    file = folder / f"{name}-{rank}"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def passes(folder, rank=0):
    """Returns the attempt, the epoch, the index in that, and the count of each logged pass."""
    return logged(folder, "passes", rank)


def wait_for_passes(folder, count, attempt=None):
    """Waits for that many more passes of rank 0; or for that many in an attempt."""
    before = 0 if attempt is not None else len(passes(folder))

    def has_enough():
        return sum(attempt in (None, one[0]) for one in passes(folder)) >= before + count

    wait_for(has_enough, f"{count} passes", DEADLINE)


def end_soon(folder):
    """Has a job that trains for ever end. Returns its number of epochs."""
    epochs = passes(folder)[-1][1] + 8
    workdir(folder, epochs)
    return epochs


def result(folder, rank=0):
    return torch.load(folder / f"result-{rank}.pt", weights_only=False)


def is_same(one, other):
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    return torch.equal(one, other) if isinstance(one, torch.Tensor) else one == other


def assert_same_result(folder, unbroken):
    ours, theirs = result(folder), result(unbroken)
    assert [name for name in theirs if not is_same(ours[name], theirs[name])] == []


def assert_each_pass_ran_once(folder, ranks):
    """Only the last pass of an epoch may run again, and that without its update."""
    everyones = sorted({one for rank in range(ranks) for one in passes(folder, rank)})
    assert everyones
    for before, (attempt, epoch, index, count) in itertools.pairwise(everyones):
        assert count == epoch * BATCHES + index + 1
        is_repeat = attempt != before[0] and index == BATCHES - 1 and count == before[3]
        assert count == before[3] + 1 or is_repeat, (before, (attempt, epoch, index, count))


def kill_rank(run, rank, attempt):
    """Returns False if that attempt's process has gone already."""

    def pids():
        started = [e["pid"] for e in run.events("process_started") if e["rank"] == str(rank)]
        return started[attempt:]

    try:
        os.kill(wait_for(pids, f"rank {rank} to start", DEADLINE)[0], signal.SIGKILL)
    except ProcessLookupError:
        return False
    return True


class SizedStep(NamedTuple):
    """One line that scripts/sized.py has logged."""

    step: int
    ranks: int
    rank: int
    pid: int
    node: str
    group_rank: str
    restarts: str
    slurm_rank: str


def sized_steps(folder):
    file = folder / "steps"
    lines = [line.split() for line in file.read_text().split("\n")[:-1]] if file.exists() else []
    return [SizedStep(*map(int, words[:4]), *words[4:]) for words in lines]


def wait_for_size(folder, ranks):
    """Waits until scripts/sized.py has made three steps at this world size."""

    def has_size():
        latest = sized_steps(folder)[-3 * ranks :]
        return len(latest) == 3 * ranks and all(one.ranks == ranks for one in latest)

    wait_for(has_size, f"{ranks} ranks", DEADLINE)
