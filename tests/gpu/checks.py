"""Runs every GPU check on one GPU. It needs a Python with torch, a compiler, CMake, and no network.

It takes the wheel that lies beside it, or else the `ddpd` on PATH.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
LIMIT = 120  # seconds for a layout
verdicts = []


def say(verdict, check, detail=""):
    verdicts.append(verdict)
    print(f"{verdict:8} {check}{': ' if detail else ''}{detail}", flush=True)


def unpack(folder):
    """Returns the program. pip is not needed, since the wheel's files can lie anywhere."""
    for wheel in HERE.glob("ddpd-*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                os.chmod(archive.extract(member, folder), 0o755)
        return next(folder.glob("*.data/data/bin/ddpd"))
    return "ddpd"


def check_layout(ddpd, folder, backend, ranks, device):
    layout = f"{backend}, {ranks} rank{'s' * (ranks > 1)}"
    flags = [
        f"--nproc-per-node={ranks}",
        "--hook=rpc",
        f"--log-dir={folder}",
        "--set=metrics.listen=0",
    ]
    command = ["timeout", "--kill-after=5", str(LIMIT), ddpd, "run", *flags, HERE / "worker.py"]
    variables = os.environ | {"PYTHON_EXEC": sys.executable}
    run = subprocess.run([*command, backend, device], capture_output=True, text=True, env=variables)
    refusals = re.findall(r".*(?:nccl\w+Error|ncclInvalidUsage|Duplicate GPU).*", run.stderr)
    if (backend, ranks) == ("nccl", 2) and "connected" not in run.stdout and refusals:
        say("skipped", layout, f"NCCL takes no two ranks on one GPU: {refusals[-1]}")
        return
    if run.returncode != 0:
        say("FAILED", layout, f"exit code {run.returncode}\n{run.stderr[-4000:]}")
        return

    results = [json.loads(line) for line in re.findall(r"\] result (.*)", run.stdout)]
    spans = json.loads(subprocess.check_output([ddpd, "report", folder, "--json"]))["latencies"]

    def median_of(**labels):
        found = [s["overall"]["p50"] for s in spans if labels.items() <= s["labels"].items()]
        return found[0] if found else None

    for outcomes in zip(*(result["hooks"] for result in results), strict=True):
        hook, _, detail = outcomes[0]
        passed = all(ok for _, ok, _ in outcomes) and median_of(model=hook, hook=hook) is not None
        say("ok" if passed else "FAILED", f"{layout}: {hook} beside plain DDP", detail)
    say("ok" if all(r["collectives"] for r in results) else "FAILED", f"{layout}: collectives")
    if ranks > 1:  # their kernels take turns on the GPU
        return
    kernel = results[0]["kernel"]
    for name, labels in (
        ("span", {"type": "known"}),
        ("forward", {"model": "Known", "phase": "forward"}),
    ):
        recorded = median_of(**labels) or 0
        detail = f"{1e3 * recorded:.1f} ms for a kernel of {1e3 * kernel:.1f} ms"
        say("ok" if abs(recorded / kernel - 1) < 0.1 else "FAILED", f"{layout}: {name}", detail)
    overhead = results[0]["overhead"]
    say(
        "ok" if overhead <= 0.01 else "missed", f"{layout}: overhead", f"{overhead:+.2%}, target 1%"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on-cpu", action="store_true", help="checks the checks, over Gloo")
    on_cpu = parser.parse_args().on_cpu
    if not on_cpu and not torch.cuda.is_available():
        say("skipped", "every GPU check", f"torch {torch.__version__} sees no GPU")
        return 0
    print(f"torch {torch.__version__} on {'the CPU' if on_cpu else torch.cuda.get_device_name(0)}")
    layouts = [("gloo", 2), ("gloo", 1)] if on_cpu else [("gloo", 2), ("nccl", 1), ("nccl", 2)]
    with tempfile.TemporaryDirectory() as scratch:
        ddpd = unpack(Path(scratch))
        subprocess.run([ddpd, "build-hooks", "--python", sys.executable], check=True)
        for backend, ranks in layouts:
            check_layout(ddpd, Path(scratch, "runs"), backend, ranks, "cpu" if on_cpu else "cuda:0")
    return "FAILED" in verdicts


sys.exit(main())
