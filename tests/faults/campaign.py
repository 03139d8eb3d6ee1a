"""Strikes real jobs with seeded faults, and checks ddpd's promises after each.

Run it as ./dev faults. It makes namespaces of its own, for its disks and so that nothing outlives
it. The seed fixes what it chooses, but not the moment at which a fault lands.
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
from scene import KINDS, Scene

PYTHON_EVERY = 10  # scenes


class Campaign:
    def __init__(self, arguments):
        self.arguments = arguments
        self.faults = collections.Counter()
        self.violations = collections.Counter()
        self.accepted_jobs = 0
        self.story = []

    def note(self, name):
        self.faults[name] += 1
        self.story.append(name)

    def strike(self, scene, fault):
        scene.keep_busy()
        victims = fault.victims(scene) if fault.victims else [None]
        if not victims:
            return
        workers = scene.workers()
        family = [p for keeper in keepers(scene) for p in (keeper, *keeper.children(True))]
        self.note(fault.name)
        with fault.strike(scene, scene.random.choice(victims)):
            if fault.restarts and scene.random.random() < 0.2:
                self.strike_the_recovery(scene, workers)
            scene.wait_for_steps(not_of=workers if fault.restarts else ())
            if fault.restarts is False and scene.workers() != workers:
                raise Violation("needless restart", fault.name)
            if fault.lasts:
                scene.check_counters()
                others = [f for f in FAULTS if not f.lasts and not f.needs_disk]
                if self.has_faults_left() and scene.random.random() < 0.5:
                    self.strike(scene, scene.random.choice(others))
        scene.wait_for_steps()
        if scene.workers() != workers:
            scene.wait_until_gone(family)
        if scene.check_counters() == 0:
            raise Violation("hook not called", fault.name)

    def strike_the_recovery(self, scene, old_workers):
        def is_new_worker(process):
            return process.pid not in old_workers and "TOLERANCE" in process.environ()

        time.sleep(scene.random.random())
        if self.has_faults_left() and (starting := scene.processes(is_new_worker)):
            self.note("kill during a restart")
            victim = scene.random.choice(starting)
            send(victim, signal.SIGKILL)
            scene.wait_until_gone([victim])

    def has_faults_left(self):
        return self.faults.total() < self.arguments.faults

    def play(self, number, folder):
        choices = random.Random(f"{self.arguments.seed}/{number}")
        is_python = number % PYTHON_EVERY == PYTHON_EVERY - 1
        worker = [str(BUILD / "tests" / "fault_worker")]
        if is_python:
            worker = [sys.executable, str(Path(__file__).with_name("worker.py"))]
        kind = KINDS[number % len(KINDS)]
        scene = Scene(kind, folder, choices, self.arguments.ddpd, worker, is_python)
        self.story = []
        has_failed = True
        try:
            scene.wait_for_steps()
            for fault in choices.sample(FAULTS, len(FAULTS)):
                if self.has_faults_left():
                    self.strike(scene, fault)
            self.accepted_jobs += scene.check_accepted_jobs()
            scene.finish()
            has_failed = False
        except Violation as violation:
            self.violations[violation.args[0]] += 1
            print("scene {} ({}): {}: {}".format(number, kind, *violation.args))
            print(f"  after: {', '.join(self.story)}\n  its files are in {folder}", flush=True)
        finally:
            scene.close(keeps_files=has_failed)
        if not has_failed:
            shutil.rmtree(folder)

    def run(self):
        started = time.monotonic()
        root = Path(tempfile.mkdtemp(prefix="ddpd-faults-"))
        for number in itertools.count(self.arguments.scene):
            if not self.has_faults_left() or self.violations.total() >= 5:
                break
            self.play(number, root / str(number))
            print(f"scene {number} is over, with {self.faults.total()} faults in all", flush=True)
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
    parser.add_argument("--scene", type=int, default=0, help="the first; to play one again")
    parser.add_argument("--ddpd", default=DDPD, help="another build of the daemon")
    arguments = parser.parse_args()
    if os.getpid() != 1:
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        alone = ["unshare", *as_root, "--pid", "--kill-child", "--mount-proc"]
        os.execvp("unshare", [*alone, sys.executable, *sys.argv])
    return Campaign(arguments).run()


if __name__ == "__main__":
    sys.exit(main())
