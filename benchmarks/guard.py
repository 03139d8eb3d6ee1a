"""Measures what the guard adds to a step."""

from __future__ import annotations

import json
import statistics
import sys

from jobs import HERE, job
from table import row, spread, verdict

STEPS_PER_CHECKSUM = 64


def guard() -> None:
    """Whole steps vary by far more than the guard costs, so each of its parts is timed alone."""
    for workload in ("Transformer", "large"):
        worker = [sys.executable, HERE / "workers" / "guarded_steps.py", workload]
        with job(worker, 2) as running:
            output = running.finish()
            metrics = (running.run / "node-0" / "metrics.prom").read_text()
        if "shm_dense_allreduce" not in metrics:
            raise RuntimeError("the hook was not called")
        times = json.loads(output.partition("result ")[2].partition("\n")[0])
        step = statistics.median(times["step"])
        parts = {part: statistics.mean(times[part]) for part in ("reduction", "bookkeeping")}
        variance = sum(statistics.variance(times[part]) / len(times[part]) for part in parts)
        parts["checksums"] = statistics.median(times["checksums"]) / STEPS_PER_CHECKSUM
        extra = sum(parts.values()) / step
        added = ", ".join(f"{part} {seconds * 1e6:+.0f} µs" for part, seconds in parts.items())
        result = f"{extra:+.2%} (standard error {variance**0.5 / step:.2%})"
        cells = spread(times["step"]), added, result, verdict("0.5%", extra < 0.005)
        row(f"The guard, {workload}", "a step without it", *cells)
