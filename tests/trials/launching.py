"""Runs one trial's job, on one host or on two."""

import contextlib
import dataclasses
import itertools
import json
from pathlib import Path

from harness import Run, free_port, preloaded
from simulated import on_simulator

WORKERS = Path(__file__).resolve().parent / "workers"


@dataclasses.dataclass
class Outcome:
    verdict: str  # "right", or how it was not
    detail: str = ""


class Launcher:
    def __init__(self, folder, network):
        self._folder = folder
        self._network = network
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def job(self, script, trial, **keys):
        """Yields node 0's run. With two hosts, the second has the last half of the ranks."""
        number = next(self._numbers)
        folder = self._folder / f"trial-{number}"
        folder.mkdir(parents=True)
        if trial.get("device") == "sim":
            command = on_simulator(WORKERS / script, trial)
        else:
            command = preloaded(WORKERS / script, json.dumps(trial))
        job = {"command": command, "workdir": str(folder), "runs_dir": str(folder / "runs")} | keys
        ranks, hosts, port = trial["ranks"], trial["hosts"], free_port()
        with contextlib.ExitStack() as stack:
            runs = []
            for node, workers in enumerate([ranks] if hosts == 1 else [-(-ranks // 2), ranks // 2]):
                own, prefix = job | {"workers_per_node": workers}, ()
                if hosts == 2:
                    meeting = {"endpoint": f"gpu01:{port}", "node_rank": node}
                    own |= {"nodes": 2, "rendezvous": meeting}
                    prefix = self._network.hosts[node].enter
                runs.append(Run(folder / f"node{node}", own, node, prefix=prefix))
                stack.callback(runs[-1].close)
            runs[0].nodes = runs
            yield runs[0]


def final_report(run):
    for node in run.nodes:
        node.process.wait(120)
    return run.report
