"""Measures what the guard adds to a step."""

from __future__ import annotations

import json
import statistics
import sys

from jobs import HERE, job
from table import row, spread, verdict

ROUNDS = 40
STEPS_PER_CHECKSUM = 64


def guard() -> None:
    """No timed step has checksums, so those are timed alone and their share is added."""
    for workload in ("transformer", "large"):
        worker = [sys.executable, HERE / "workers" / "guarded_steps.py", workload, ROUNDS]
        with job(worker, 2) as running:
            output = running.finish()
            metrics = (running.run / "node-0" / "metrics.prom").read_text()
        if "shm_dense_allreduce" not in metrics:
            raise RuntimeError("the hook was not called")
        times = json.loads(output.partition("result ")[2].partition("\n")[0])
        extras = [a / b - 1 for a, b in zip(times["ours"], times["peer"], strict=True)]
        checksums = statistics.median(times["checksums"]) / statistics.median(times["peer"])
        extra = statistics.median(extras) + checksums / STEPS_PER_CHECKSUM
        error = 1.25 * statistics.stdev(extras) / ROUNDS**0.5  # of a median
        result = f"{extra:+.2%} (standard error {error:.2%}); "
        result += f"checksums {checksums / STEPS_PER_CHECKSUM:.2%}"
        cells = spread(times["peer"]), spread(times["ours"]), result
        row(f"Step, {workload}, guarded", "guard off", *cells, verdict("0.5%", extra < 0.005))
