"""Runs the seeded trials of ddpd's verdicts, and prints how many had each outcome: `./dev trials`.

It needs root, for the two hosts, and an otherwise idle machine. It fails if a target is missed.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from corruptions import corruption_trial, run_corruption_trial
from failures import failure_trial, run_failure_trial
from harness import preloaded
from hosts import Network
from launching import Launcher, Outcome
from stragglers import healthy_trial, run_healthy_trial, run_slow_trial, slow_trial


@dataclasses.dataclass
class Part:
    make: Callable
    run: Callable
    count: int
    share_right: float
    forbidden: tuple = ()
    is_timed: bool = False  # and then its trials on the CPU run one at a time


def slow_part(by, share_right):
    return Part(functools.partial(slow_trial, by=by), run_slow_trial, 100, share_right, (), True)


PARTS = {
    "slow20": slow_part(0.2, 0.95),
    "slow10": slow_part(0.1, 0.9),
    "slow5": slow_part(0.05, 0),
    "healthy": Part(healthy_trial, run_healthy_trial, 100, 1, (), True),
    "failures": Part(failure_trial, run_failure_trial, 200, 0.95, ("wrong rank", "unnoticed")),
    "guard": Part(corruption_trial, run_corruption_trial, 50, 1),
}

# The simulator's times hold only while the hosts keep ahead of their devices. So trials run side by
# side only up to this load, to which a rank adds 1, or 3 under FSDP2.
MAX_LOAD = 12


class LoadLimit:
    def __init__(self):
        self._load = 0
        self._changed = threading.Condition()
        self._queue = threading.Lock()

    @contextlib.contextmanager
    def admitting(self, trial):
        load = trial["ranks"] * (3 if trial["parallel"] == "fsdp" else 1)
        with self._queue, self._changed:
            self._changed.wait_for(lambda: self._load + load <= MAX_LOAD)
            self._load += load
        try:
            yield
        finally:
            with self._changed:
                self._load -= load
                self._changed.notify_all()


def run_part(name, launcher, seeds, device):
    """Returns whether the part has met its target."""
    part = PARTS[name]
    trials = [part.make(seed) for seed in seeds]
    trials = [trial for trial in trials if device in (None, trial.get("device", "cpu"))]
    counts = collections.defaultdict(collections.Counter)

    limit = LoadLimit()

    def run(trial):
        try:
            with limit.admitting(trial) if part.is_timed else contextlib.nullcontext():
                outcome = part.run(launcher, trial)
        except AssertionError as error:
            outcome = Outcome("error", str(error))
        counts[trial.get("device", "cpu")][outcome.verdict] += 1
        if outcome.verdict != "right":
            print(f"  {outcome.verdict}: {trial}\n    {outcome.detail[-1500:]}", file=sys.stderr)

    alone = [t for t in trials if part.is_timed and t["device"] == "cpu"]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [trial for trial in trials if trial not in alone]))
    for trial in alone:
        run(trial)

    total = sum(counts.values(), collections.Counter())
    is_met = total["right"] >= part.share_right * len(trials)
    is_met &= not any(total[verdict] for verdict in ("error", *part.forbidden))
    by_device = "; ".join(f"{where}: {dict(found)}" for where, found in sorted(counts.items()))
    print(f"{name}: {total['right']} of {len(trials)} right ({by_device})", end="")
    print("" if is_met else ": MISSED", flush=True)
    return is_met


def main():
    parser = argparse.ArgumentParser(prog="./dev trials", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="by default all")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="trials in each part")
    parser.add_argument("--device", choices=["cpu", "sim"], help="only the trials on this one")
    arguments = parser.parse_args()

    preloaded("")  # starts the fork server, before the threads race to
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "hosts").mkdir()
        launcher = Launcher(folder, Network(folder / "hosts", stack))
        results = []
        for name in arguments.parts or PARTS:
            first = arguments.first_seed
            seeds = range(first, first + (arguments.count or PARTS[name].count))
            results.append(run_part(name, launcher, seeds, arguments.device))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
