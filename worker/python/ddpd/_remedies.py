"""Prints how to fix a library's error, if its cause is the way that the job was launched."""

from __future__ import annotations

import re
import sys

# In a job of several workers, Lightning expects that those are all its ranks.
_LIGHTNING = re.compile(r"You set `devices=(\d+)` and `num_nodes=(\d+)` in Lightning")


def print_remedy(error: BaseException) -> None:
    if isinstance(error, ValueError) and (found := _LIGHTNING.search(str(error))):
        devices, nodes = found.groups()
        flags = f"--nproc-per-node {devices}" + ("" if nodes == "1" else f" --nnodes {nodes}")
        print(
            "ddpd: error: Lightning does not start its own ranks under a launcher. "
            f"Have ddpd start them: ddpd run {flags} ...",
            file=sys.stderr,
        )
