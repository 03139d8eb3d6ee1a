"""Prints each signal that it gets, and takes a while to save when it is stopped."""

import os
import signal
import sys
import time

stopping = False


def on_signal(number, _frame):
    global stopping
    os.write(1, f"{signal.Signals(number).name}\n".encode())
    stopping = stopping or number in (signal.SIGINT, signal.SIGTERM)


for handled in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(handled, on_signal)
# As a DataLoader's worker does, the child inherits the handlers.
is_child = "--child" in sys.argv and os.fork() == 0
if not is_child:
    print("ready")
while not stopping and not os.path.exists("go"):
    time.sleep(0.01)
if stopping:
    time.sleep(1)
    print("saved")
elif "--child" in sys.argv and not is_child:
    os.wait()
