"""What the scripts for training libraries share. Like them, it knows nothing of ddpd."""

import os
import time
from pathlib import Path

import torch


def take_time():
    """Goes slowly while the file `slow` is there. Rank 0 stands still while `hold` is."""
    if Path("slow").exists():
        time.sleep(0.25)
    if os.environ["RANK"] == "0" and Path("hold").exists():
        print("holding", flush=True)
        while Path("hold").exists():
            time.sleep(0.02)


def save_weights(model):
    torch.save(model.state_dict(), f"weights-{os.environ['RANK']}.pt")
