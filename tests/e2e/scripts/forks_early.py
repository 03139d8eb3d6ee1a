"""Forks again and again while ddpd's threads start up. Each fork becomes a rank, and exits."""

import os
import signal
import time

from ddpd import _meter

forks = []
until = time.monotonic() + 0.2
while time.monotonic() < until:
    if (pid := os.fork()) == 0:
        signal.alarm(20)
        _meter.start_rank()
        os._exit(0)
    forks.append(pid)
assert {os.waitpid(pid, 0)[1] for pid in forks} == {0}
print("all forks have exited")
