"""What the scripts for training libraries share. They use ddpd only with --keep."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def slow_down_or_pause():
    """Slows training while the file `slow` exists, and pauses rank 0 while `hold` exists."""
    if Path("slow").exists():
        time.sleep(0.25)
    if dist.get_rank() == 0 and Path("hold").exists():
        print("holding", flush=True)
        while Path("hold").exists():
            time.sleep(0.02)


def keep_if_asked(trainer):
    """Returns whether it does. The trainer's own checkpoints are then not needed."""
    if "--keep" in sys.argv:
        import ddpd

        ddpd.keep_trainer(trainer)
    return "--keep" in sys.argv


def die_if_told(place):
    """Kills this rank if there is a file `die-RANK-PLACE`, which it deletes."""
    file = Path(f"die-{dist.get_rank()}-{place}")
    if file.exists():
        file.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def save_weights(model):
    torch.save(model.state_dict(), f"weights-{dist.get_rank()}.pt")
