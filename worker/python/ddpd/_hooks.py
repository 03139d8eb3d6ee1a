"""Registers ddpd's hook on a model, and routes to it the hooks that the script or DDP registers."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from ddpd import _device, _extension, _native_loader, _recorder
from ddpd._environment import job_hook, job_variables
from ddpd._patching import Function, wrap
from ddpd._protocol import Milestone, Variable

if TYPE_CHECKING:
    from torch._C._distributed_c10d import BuiltinCommHookType, Reducer

    from ddpd._model_hook import CommHook, ModelHook, Origin

# Their hooks do more than average: they cast for mixed precision, or step the optimizer.
_MODULES_OF_DDP_HOOKS = {
    f"torch.distributed.algorithms.ddp_comm_hooks.{name}"
    for name in ("ddp_zero_hook", "mixed_precision_hooks", "optimizer_overlap_hooks")
}

# These are keyed by id() of each reducer that has ddpd's hook.
_model_hooks: dict[int, ModelHook] = {}
_groups: dict[int, dist.ProcessGroup] = {}
# The options, state and function of a `python` hook that a live switch is about to activate.
_prepared: dict[int, tuple[dict[str, str], object, CommHook]] = {}

_hook_names: dict[int, str] = {}  # of the script's hooks

_torch_register: Callable[..., None]


def attach(model: Any) -> ModelHook | None:
    """Registers ddpd's hook. Returns None, with a warning, if the model must run as plain DDP."""
    if getattr(model, "_use_python_reducer", False):
        run_unattached("torch.compile's Python reducer has no buckets")
        return None
    reducer = model.reducer
    name = type(getattr(model.module, "_orig_mod", model.module)).__name__
    # A copy gets another name. Perhaps only some ranks make it, and the numbers in later models'
    # labels must stay the same on all.
    if "_comm_hooks" in vars(model):
        name += "_copy"
    device = next((p.device for p in model.module.parameters() if p.requires_grad), model.device)
    _device.use(device)

    hook = _model_hooks[id(reducer)] = _install(reducer, name, model.process_group)
    _groups[id(reducer)] = model.process_group
    for table in (_model_hooks, _groups, _prepared, _hook_names):
        weakref.finalize(reducer, table.pop, id(reducer), None)

    if job_hook() == "python":
        _offer_python_hook(reducer, _job_hook_options())
    return hook


def keeps_gradients_local(reducer: Reducer) -> bool:
    """Whether the model's hook is one under which its replicas differ on purpose."""
    names = " ".join([_hook_names.get(id(reducer), ""), *_job_hook_options().values()])
    return job_hook() == "noop" or "noop_hook" in names or "post_localSGD_hook" in names


def patch_reducer() -> None:
    """Patches Reducer to tell ddpd's hook when a script resets it, or gives it another group."""
    from torch._C._distributed_c10d import Reducer

    def abandon_step(reducer: Reducer) -> None:
        _model_hooks[id(reducer)].abandon_step(reducer)

    def set_group(reducer: Reducer, group: dist.ProcessGroup) -> None:
        _groups[id(reducer)] = group
        _prepared.pop(id(reducer), None)
        if _model_hooks[id(reducer)].set_group(reducer, group):
            _offer_python_hook(reducer, _job_hook_options())

    def call_after(name: str, callback: Callable[..., None]) -> None:
        def after(original: Function) -> Function:
            def wrapper(reducer: Reducer, *args: Any, **kwargs: Any) -> None:
                original(reducer, *args, **kwargs)
                if id(reducer) in _model_hooks:
                    callback(reducer, *args, *kwargs.values())

            return wrapper

        wrap(Reducer, name, after)

    call_after("_reset_state", abandon_step)
    call_after("_update_process_group", set_group)


def intercept_registration() -> None:
    """Redirects the registration of hooks to ddpd's hook, since a reducer takes only one."""
    global _torch_register
    _torch_register = vars(dist)["_register_comm_hook"]
    torch_register_builtin = vars(dist)["_register_builtin_comm_hook"]

    def register(reducer: Reducer, state: object, comm_hook: Any) -> None:
        if id(reducer) not in _model_hooks:
            _torch_register(reducer, state, comm_hook)
            return
        function = comm_hook.func if isinstance(comm_hook, functools.partial) else comm_hook
        name = getattr(function, "__name__", type(function).__name__)
        _hook_names[id(reducer)] = name
        is_ddps = getattr(function, "__module__", None) in _MODULES_OF_DDP_HOOKS
        origin: Origin = "DDP" if is_ddps else "SCRIPT"
        _model_hooks[id(reducer)].offer(reducer, origin, name, state, comm_hook)

    def register_builtin(reducer: Reducer, comm_hook_type: BuiltinCommHookType) -> None:
        with_torch = functools.partial(torch_register_builtin, reducer, comm_hook_type)
        if hook := _model_hooks.get(id(reducer)):
            hook.offer_builtin(reducer, comm_hook_type.name.lower(), with_torch)
        else:
            with_torch()

    vars(dist).update(_register_comm_hook=register, _register_builtin_comm_hook=register_builtin)


def run_unattached(reason: str) -> None:
    """Lets plain DDP run. That replaces only allreduce, so under any other hook it raises."""
    _recorder.note_milestone(Milestone.NOT_ATTACHED)
    if job_hook() != "allreduce":
        raise RuntimeError(f"ddpd: cannot apply hook {job_hook()}: {reason}")
    _recorder.warn_once(f"DDP reduces the gradients itself, and they are not timed: {reason}")


def _install(reducer: Reducer, name: str, group: dist.ProcessGroup) -> ModelHook:
    native = _native()
    _require_same_kind_on_all_nodes(native is not None)
    if native is not None:
        from ddpd._native_hook import NativeHook

        return NativeHook(native, reducer, name, _torch_register)

    from ddpd._fallback_hook import FallbackHook

    _recorder.note_milestone(Milestone.PYTHON_FALLBACK)
    advice = _native_loader.advice()
    if job_hook() not in ("allreduce", "python"):
        raise RuntimeError(f"ddpd: cannot apply hook {job_hook()}: {advice}")
    if _job_hook_options().get("transport") == "shm":
        raise RuntimeError(f"ddpd: cannot use transport shm: {advice}")
    if job_variables().get("RANK", "0") == "0":
        _recorder.warn_once(f"gradients go through a slower hook in Python. {advice}")
    return FallbackHook(reducer, name, group, _torch_register)


@functools.cache
def _native() -> ModuleType | None:
    native = _extension.native()
    if native is not None:
        native.support_switching(_prepare_python_hooks, _offer_python_hook)
    return native


@functools.cache
def _require_same_kind_on_all_nodes(is_native: bool) -> None:
    """Raises if native and fallback hooks are mixed. Their collectives differ, and would hang."""
    if job_variables().get("GROUP_WORLD_SIZE", "1") == "1":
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


def _prepare_python_hooks(options: dict[str, str]) -> str:
    """Makes the hooks before the vote on a switch. Returns why that failed, or an empty string."""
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
    _model_hooks[id(reducer)].offer(reducer, "JOB", "python", *prepared[1:])


def _job_hook_options() -> dict[str, str]:
    prefix = Variable.HOOK_OPTION_PREFIX
    return {k.removeprefix(prefix): v for k, v in job_variables().items() if k.startswith(prefix)}
