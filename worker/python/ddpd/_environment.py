"""Where ddpd's libraries are, and the variables that the daemon has given this worker."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping

from ddpd._protocol import Variable

LIBRARY_FOLDER = os.path.normpath(os.path.join(os.path.dirname(__file__), "..", "..", ".."))


def job_variables() -> Mapping[str, str]:
    """Returns the environment, as protocol/job_variable.hpp reads it.

    If the script has cleared it, the variables that the process started with are included.
    """
    if Variable.HOOK in os.environ:  # every worker gets it, so nothing was cleared
        return os.environ
    entries = []
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry) | dict(os.environ)


def job_hook() -> str:
    return job_variables().get(Variable.HOOK, "allreduce")
