"""Puts the job's hook on a model, and hands it the hooks that the script or DDP registers."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import torch
import torch.distributed as dist

from ddpd import _meter, _natives, _recorder, _waits

if TYPE_CHECKING:
    from torch._C._distributed_c10d import BuiltinCommHookType, Reducer

    from ddpd._thin import TimedHook

# These do more than average: they cast for mixed precision, or step the optimizer.
_MODULES_OF_DDP_HOOKS = {
    f"torch.distributed.algorithms.ddp_comm_hooks.{name}"
    for name in ("ddp_zero_hook", "mixed_precision_hooks", "optimizer_overlap_hooks")
}

# By id() of each reducer that has ddpd's hook.
_groups: dict[int, dist.ProcessGroup] = {}
_thin_hooks: dict[int, TimedHook] = {}
_prepared: dict[int, tuple[dict[str, str], object, Callable[..., Any]]] = {}  # for a live switch
_torch_register: Callable[..., None]


class Timer(Protocol):
    number: int

    def forward_started(self) -> None: ...
    def forward_ended(self, outputs: list[torch.Tensor]) -> None: ...


def attach(model: Any) -> Timer | None:
    """Returns None, after saying why, if the model has to run as plain DDP."""
    if getattr(model, "_use_python_reducer", False):
        stand_aside("torch.compile's Python reducer has no buckets")
        return None
    reducer = model.reducer
    name = type(getattr(model.module, "_orig_mod", model.module)).__name__
    # Only some ranks may make a copy, which must not shift the numbers of later models.
    if "_comm_hooks" in vars(model):
        name += "_copy"
    device = next((p.device for p in model.module.parameters() if p.requires_grad), model.device)
    if device.type != "cpu":
        _meter.use_device(device.type.encode(), device.index or 0)
        _waits.patch_launches()

    native = _native()
    _require_same_kind_on_all_nodes(native is not None)
    timer: Timer = native.install(reducer, name) if native else _install_thin(model, name)
    _groups[id(reducer)] = model.process_group
    for table in (_groups, _prepared, _thin_hooks):
        weakref.finalize(reducer, table.pop, id(reducer), None)

    if _job_hook() == "python":
        prefix = "DDPD_HOOK_OPTION_"
        options = {k.removeprefix(prefix): v for k, v in os.environ.items() if k.startswith(prefix)}
        _offer_python_hook(reducer, options)
    return timer


@functools.cache
def _native() -> ModuleType | None:
    folder = _natives.find()
    if folder is None:
        return None
    try:
        native = _natives.load(folder)
    except ImportError as error:
        _recorder.warn_once(
            f"the hooks in {folder} do not load; delete them to build anew: {error}"
        )
        return None
    native.support_switching(_prepare_python_hooks, _offer_python_hook)
    return native


@functools.cache
def _require_same_kind_on_all_nodes(is_native: bool) -> None:
    """The two kinds issue different collectives, and would hang each other."""
    if os.environ.get("GROUP_WORLD_SIZE", "1") == "1":
        return
    try:
        store = dist.distributed_c10d._get_default_store()
        first = store.compare_set("ddpd/has_native_hooks", "", str(is_native))
    except (RuntimeError, ValueError):
        return  # there is no default group, or its store has gone
    if first != str(is_native).encode():
        raise RuntimeError(
            "ddpd: only some of the job's nodes have native hooks for their torch; run "
            "`ddpd build-hooks` on each"
        )


def _install_thin(model: Any, name: str) -> TimedHook:
    from ddpd._thin import TimedHook

    _recorder.note_milestone(_recorder.Milestone.THIN)
    if _job_hook() not in ("allreduce", "python"):
        raise RuntimeError(f"ddpd: cannot apply hook {_job_hook()}: {_natives.advice()}")
    if os.environ.get("DDPD_HOOK_OPTION_transport") == "shm":  # noqa: SIM112
        raise RuntimeError(f"ddpd: cannot use transport shm: {_natives.advice()}")
    if os.environ.get("RANK", "0") == "0":
        _recorder.warn_once(f"gradients go through a slower hook in Python. {_natives.advice()}")
    hook = _thin_hooks[id(model.reducer)] = TimedHook(model.reducer, name, model.process_group)
    _torch_register(model.reducer, None, hook)
    return hook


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
    from ddpd._python_hook import configured_hook

    prepared = _prepared.pop(id(reducer), None)
    if prepared is None or prepared[0] != options:
        prepared = (options, *configured_hook(options, _groups[id(reducer)]))
    _offer(reducer, "JOB", "python", *prepared[1:])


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
        _offer(reducer, "DDP" if is_ddps else "SCRIPT", name, state, comm_hook)

    def register_builtin(reducer: Reducer, comm_hook_type: BuiltinCommHookType) -> None:
        name = comm_hook_type.name.lower()
        if id(reducer) in _thin_hooks:
            from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

            twin = getattr(default_hooks, f"{name}_hook")
            _offer(reducer, "SCRIPT", name, _groups[id(reducer)], twin)
        else:
            _adopt(reducer, "SCRIPT", name, lambda: torch_register_builtin(reducer, comm_hook_type))

    vars(dist).update(_register_comm_hook=register, _register_builtin_comm_hook=register_builtin)


def _offer(reducer: Reducer, origin: str, name: str, state: object, hook: Any) -> None:
    if id(reducer) in _thin_hooks:
        _thin_hooks[id(reducer)].offer(origin, name, functools.partial(hook, state))
    else:
        _adopt(reducer, origin, name, lambda: _torch_register(reducer, state, hook))


def _adopt(reducer: Reducer, origin: str, name: str, register: Callable[[], object]) -> None:
    if id(reducer) in _groups and (native := _native()):
        native.adopt(reducer, getattr(native.Origin, origin), name, register)
    else:
        register()


def _job_hook() -> str:
    return os.environ.get("DDPD_HOOK", "allreduce")
