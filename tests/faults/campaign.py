"""Injects seeded faults into real jobs, and checks ddpd's guarantees after each.

Run it as ./dev faults. It runs in its own namespaces, so that it can mount disks and nothing
outlives it. The seed fixes its choices, but not the exact timing of a fault.
"""

import argparse
import collections
import contextlib
import itertools
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from faults import FAULTS, keepers, send
from harness import BUILD, DDPD
from node import Violation
from scenario import KINDS, Scenario

PYTHON_EVERY = 9  # every ninth scenario has Python workers, which keep their state


class Campaign:
    def __init__(self, arguments):
        self.arguments = arguments
        self.faults = collections.Counter()
        self.violations = collections.Counter()
        self.accepted_jobs = 0
        self.history = []

    def note(self, name):
        self.faults[name] += 1
        self.history.append(name)

    def inject(self, scenario, fault):
        scenario.keep_busy()
        targets = fault.targets(scenario) if fault.targets else [None]
        if not targets:
            return
        before, workers = scenario.positions(), scenario.workers()
        process_tree = [p for keeper in keepers(scenario) for p in (keeper, *keeper.children(True))]
        self.note(fault.name)
        with fault.inject(scenario, scenario.random.choice(targets)):
            if fault.restarts and scenario.random.random() < 0.2:
                self.kill_during_restart(scenario, workers)
            scenario.wait_for_steps(not_of=workers if fault.restarts else ())
            if fault.restarts is False and scenario.workers() != workers:
                raise Violation("needless restart", fault.name)
            if not fault.may_end_all_ranks:
                scenario.check_no_step_is_lost(before)
            if fault.is_lasting:
                scenario.check_counters()
                others = [f for f in FAULTS if not f.is_lasting and not f.needs_disk]
                if self.has_faults_left() and scenario.random.random() < 0.5:
                    self.inject(scenario, scenario.random.choice(others))
        scenario.wait_for_steps()
        if scenario.workers() != workers:
            scenario.wait_until_gone(process_tree)
        if scenario.check_counters() == 0:
            raise Violation("hook not called", fault.name)

    def kill_during_restart(self, scenario, old_workers):
        def is_new_worker(process):
            return process.pid not in old_workers and "TOLERANCE" in process.environ()

        time.sleep(scenario.random.random())
        if self.has_faults_left() and (starting := scenario.processes(is_new_worker)):
            self.note("kill during a restart")
            target = scenario.random.choice(starting)
            send(target, signal.SIGKILL)
            scenario.wait_until_gone([target])

    def has_faults_left(self):
        return self.faults.total() < self.arguments.faults

    def run_scenario(self, number, folder):
        choices = random.Random(f"{self.arguments.seed}/{number}")
        is_python = number % PYTHON_EVERY == PYTHON_EVERY - 1
        worker = [str(BUILD / "tests" / "fault_worker")]
        if is_python:
            worker = [sys.executable, str(Path(__file__).with_name("worker.py"))]
        kind = KINDS[number % len(KINDS)]
        scenario = Scenario(kind, folder, choices, self.arguments.ddpd, worker, is_python)
        self.history = []
        has_failed = True
        try:
            scenario.wait_for_steps()
            for fault in choices.sample(FAULTS, len(FAULTS)):
                if self.has_faults_left():
                    self.inject(scenario, fault)
            self.accepted_jobs += scenario.check_accepted_jobs()
            scenario.finish()
            has_failed = False
        except Violation as violation:
            self.violations[violation.args[0]] += 1
            print("scenario {} ({}): {}: {}".format(number, kind, *violation.args))
            print(f"  after: {', '.join(self.history)}\n  its files are in {folder}", flush=True)
        finally:
            scenario.close(keeps_files=has_failed)
        if not has_failed:
            shutil.rmtree(folder)

    def run(self):
        started = time.monotonic()
        root = Path(tempfile.mkdtemp(prefix="ddpd-faults-"))
        for number in itertools.count(self.arguments.scenario):
            if not self.has_faults_left() or self.violations.total() >= 5:
                break
            self.run_scenario(number, root / str(number))
            print(
                f"scenario {number} is over, with {self.faults.total()} faults in all", flush=True
            )
        with contextlib.suppress(OSError):
            root.rmdir()
        for name, count in sorted(self.faults.items()):
            print(f"{count:6} {name}")
        print(
            f"{self.faults.total()} faults and {self.accepted_jobs} accepted jobs in "
            f"{time.monotonic() - started:.0f} s; violations: {dict(self.violations) or 'none'}"
        )
        return 1 if self.violations else 0


def main():
    parser = argparse.ArgumentParser(prog="./dev faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--scenario", "--scene", type=int, default=0, help="the first to run, to repeat one"
    )
    parser.add_argument("--ddpd", default=DDPD, help="another build of the daemon")
    arguments = parser.parse_args()
    if os.getpid() != 1:
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        alone = ["unshare", *as_root, "--pid", "--kill-child", "--mount-proc"]
        os.execvp("unshare", [*alone, sys.executable, *sys.argv])
    return Campaign(arguments).run()


if __name__ == "__main__":
    sys.exit(main())
