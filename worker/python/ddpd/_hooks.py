"""Puts the job's hook on a model, and hands it the hooks that the script or DDP registers."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from ddpd import _build, _recorder

if TYPE_CHECKING:
    from torch._C._distributed_c10d import BuiltinCommHookType, Reducer

    from ddpd._native import PhaseTimer

# These do more than average: they cast for mixed precision, or step the optimizer.
_MODULES_OF_DDP_HOOKS = {
    f"torch.distributed.algorithms.ddp_comm_hooks.{name}"
    for name in ("ddp_zero_hook", "mixed_precision_hooks", "optimizer_overlap_hooks")
}

_groups: dict[int, dist.ProcessGroup] = {}  # by id() of each reducer that has ddpd's hook
_prepared: dict[int, tuple[dict[str, str], object, Callable[..., Any]]] = {}  # for a live switch
_torch_register: Callable[..., None]


def attach(model: Any) -> PhaseTimer | None:
    """Returns None, after saying why, if the model has to run as plain DDP."""
    reason = _obstacle(model)
    if reason is not None:
        stand_aside(reason)
        return None
    from ddpd import _native

    reducer = model.reducer
    name = type(getattr(model.module, "_orig_mod", model.module)).__name__
    # Only some ranks may make a copy, which must not shift the numbers of later models.
    is_copy = "_comm_hooks" in vars(model)
    _support_switching()
    timer = _native.install(reducer, f"{name}_copy" if is_copy else name)
    _groups[id(reducer)] = model.process_group
    for table in (_groups, _prepared):
        weakref.finalize(reducer, table.pop, id(reducer), None)

    if _job_hook() == "python":
        prefix = "DDPD_HOOK_OPTION_"
        options = {k.removeprefix(prefix): v for k, v in os.environ.items() if k.startswith(prefix)}
        _offer_python_hook(reducer, options)
    return timer


@functools.cache
def _support_switching() -> None:
    from ddpd import _native

    _native.support_switching(_prepare_python_hooks, _offer_python_hook)


def _prepare_python_hooks(options: dict[str, str]) -> str:
    """Does all that can fail before a switch is agreed. Returns why it cannot be, or nothing."""
    from ddpd._python_hook import configured_hook

    try:
        for reducer_id, group in list(_groups.items()):
            _prepared[reducer_id] = (options, *configured_hook(options, group))
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()
    return ""


def _offer_python_hook(reducer: Reducer, options: dict[str, str]) -> None:
    from ddpd import _native
    from ddpd._python_hook import configured_hook

    prepared = _prepared.pop(id(reducer), None)
    if prepared is None or prepared[0] != options:
        prepared = (options, *configured_hook(options, _groups[id(reducer)]))
    _, state, hook = prepared
    register = functools.partial(_torch_register, reducer, state, hook)
    _native.adopt(reducer, _native.Origin.JOB, "python", register)


def stand_aside(reason: str) -> None:
    """Plain DDP gives the gradients that allreduce would. It cannot stand in for another hook."""
    _recorder.note_milestone(_recorder.Milestone.STOOD_ASIDE)
    if _job_hook() != "allreduce":
        raise RuntimeError(f"ddpd: cannot apply hook {_job_hook()}: {reason}")
    _recorder.warn_once(f"DDP reduces the gradients itself, and they are not timed: {reason}")


def intercept_registration() -> None:
    """A reducer takes only one hook, so later ones are offered to ddpd's."""
    global _torch_register
    _torch_register = vars(dist)["_register_comm_hook"]
    torch_register_builtin = vars(dist)["_register_builtin_comm_hook"]

    def register(reducer: Reducer, state: object, comm_hook: Any) -> None:
        function = comm_hook.func if isinstance(comm_hook, functools.partial) else comm_hook
        name = getattr(function, "__name__", type(function).__name__)
        is_ddps = getattr(function, "__module__", None) in _MODULES_OF_DDP_HOOKS
        _offer(reducer, name, is_ddps, lambda: _torch_register(reducer, state, comm_hook))

    def register_builtin(reducer: Reducer, comm_hook_type: BuiltinCommHookType) -> None:
        name = comm_hook_type.name.lower()
        _offer(reducer, name, False, lambda: torch_register_builtin(reducer, comm_hook_type))

    vars(dist).update(_register_comm_hook=register, _register_builtin_comm_hook=register_builtin)


def _offer(reducer: Reducer, name: str, is_ddps: bool, register: Callable[[], object]) -> None:
    if id(reducer) not in _groups:
        register()
        return
    from ddpd import _native

    _native.adopt(reducer, _native.Origin.DDP if is_ddps else _native.Origin.SCRIPT, name, register)


def _job_hook() -> str:
    return os.environ.get("DDPD_HOOK", "allreduce")


def _obstacle(model: Any) -> str | None:
    if getattr(model, "_use_python_reducer", False):
        return "torch.compile's Python reducer has no buckets"
    # Checked before loading: against another torch, the module would crash, not fail.
    folder = os.path.realpath(os.path.dirname(torch.__file__))
    if (folder, str(torch.__version__)) != (_build.TORCH_FOLDER, _build.TORCH_VERSION):
        return (
            f"ddpd's hooks were built for torch {_build.TORCH_VERSION} in {_build.TORCH_FOLDER}, "
            f"and this worker has {torch.__version__} in {folder}"
        )
    try:
        from ddpd import _native  # noqa: F401
    except ImportError as error:
        return f"ddpd's hooks do not load: {error}"
    return None
