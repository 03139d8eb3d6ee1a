"""Compares one average in shared memory with MPI's sum."""

from __future__ import annotations

import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from jobs import HERE, PROGRAMS, job
from table import row, speed_up, spread

ENVIRONMENTS = {"Open MPI": "openmpi", "MPICH": "mpich"}
TURNS, ROUNDS = 5, 5
# Keeps Open MPI on shared memory, and lets it run as root.
MPI_SETTINGS = {
    "OMPI_MCA_btl": "sm,self",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def _mpi_command(peer: str, folder: str) -> list[str] | None:
    """Installs that MPI, and compiles the peer's program. Returns None without a conda tool."""
    file = f"benchmarks/environment-{ENVIRONMENTS[peer]}.yml"
    found = subprocess.run([HERE.parent / "dev", "prefix", file], stdout=subprocess.PIPE, text=True)
    if found.returncode != 0:
        return None
    prefix = Path(found.stdout.strip())
    program = f"{folder}/{ENVIRONMENTS[peer]}"
    compiler = [os.environ["DDPD_CXX"], "-O2", "-x", "c", HERE / "workers" / "mpi_sum.c"]
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    subprocess.run([*compiler, *flags, "-o", program], check=True)
    return [str(prefix / "bin" / "mpiexec"), "-n", "2", program]


def _seconds_in(output: str, name: str) -> list[float]:
    return [float(text) for text in re.findall(rf"^{name} (\S+)$", output, re.MULTILINE)]


def average() -> None:
    """MPI's ranks and ours cannot share processes, so their jobs take turns."""
    with tempfile.TemporaryDirectory() as folder:
        commands = {peer: _mpi_command(peer, folder) for peer in ENVIRONMENTS}
        for size, label, repeats, peer, target in (
            (4 << 10, "4 KiB", 20_000, "MPICH", 1),
            (1 << 20, "1 MiB", 300, "Open MPI", 1.5),
            (25 << 20, "25 MiB", 10, "Open MPI", 1.8),
        ):
            arguments = [str(size), str(ROUNDS), str(repeats)]
            command = commands[peer]
            if command is None:
                row(f"Average {label}", f"skipped: {peer} needs a conda tool", "", "", "", "")
                continue
            theirs = ours = ""
            for _ in range(TURNS):
                env = os.environ | MPI_SETTINGS
                theirs += subprocess.check_output([*command, *arguments], env=env, text=True)
                with job([PROGRAMS / "average_cost", *arguments], 2) as running:
                    ours += running.finish()
            peers, alone = _seconds_in(theirs, "seconds"), _seconds_in(ours, "transport")
            ratio = statistics.median(peers) / statistics.median(alone)
            note = f"; the transport alone {ratio:.2f}x, {spread(alone)}"
            whole = _seconds_in(ours, "communicator")
            speed_up(f"Average {label}", peer, peers, whole, target, note)
