"""What the scripts for training libraries share. Like them, it knows nothing of ddpd."""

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


def save_weights(model):
    torch.save(model.state_dict(), f"weights-{dist.get_rank()}.pt")
