"""Tells the daemon when a rank waits for the others to make a process group, or destroys one."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

import torch.distributed as dist

from ddpd import _failures, _guard, _recorder, _threads
from ddpd._patching import Function, when_imported, wrap
from ddpd._protocol import ScriptState


def patch() -> None:
    """Scripts import the public functions by name, so this wraps the ones that those call."""
    when_imported("torch.distributed.rendezvous", lambda m: wrap(m, "_create_c10d_store", _as_wait))
    when_imported("torch.distributed.distributed_c10d", _patch_groups)


def _patch_groups(module: ModuleType) -> None:
    for name in ("_new_process_group_helper", "_store_based_barrier"):
        wrap(module, name, _as_wait)
    wrap(module, "destroy_process_group", _noting_exception)
    vars(dist)["destroy_process_group"] = module.destroy_process_group


def _as_wait(function: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _threads.is_rank() and not _threads.is_training_thread():
            return function(*args, **kwargs)
        _recorder.set_script_state(ScriptState.INITIALIZING_GROUP)
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            _recorder.note_communication_error(error)
            raise
        finally:
            _recorder.set_script_state(ScriptState.RUNNING)

    return wrapper


def _noting_exception(destroy: Function) -> Function:
    """In a `finally`, it makes the other ranks fail before this one's exception is uncaught."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        _failures.note(sys.exc_info()[1])
        _guard.poll_all()  # the models may be gone by the time that the script exits
        return destroy(*args, **kwargs)

    return wrapper
