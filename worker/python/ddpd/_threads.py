"""Knows which threads hold up training: the one that runs the model, and autograd's.

Any other may wait for ever without delaying a step, as one that saves checkpoints does. A process
that is no rank, such as a DataLoader's, has no training thread.
"""

from __future__ import annotations

import os
import threading

import torch

from ddpd import _extension

_training_thread: int | None = None


def start() -> None:
    global _training_thread
    _training_thread = threading.main_thread().ident


def note_training_thread() -> None:
    global _training_thread
    if _training_thread not in (None, threading.get_ident()):
        _training_thread = threading.get_ident()
        if native := _extension.native():
            native.note_training_thread()


def is_training_thread() -> bool:
    """Is false in code that torch.compile traces, so that nothing of ddpd gets into a graph."""
    if torch.compiler.is_compiling():
        return False
    return _training_thread == threading.get_ident() or (is_rank() and in_backward())


def training_thread() -> int | None:
    """Returns its identifier, which in a process that is no rank yet is the main thread's."""
    return _training_thread or threading.main_thread().ident


def is_rank() -> bool:
    return _training_thread is not None


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _forget() -> None:
    global _training_thread
    _training_thread = None


os.register_at_fork(after_in_child=_forget)
