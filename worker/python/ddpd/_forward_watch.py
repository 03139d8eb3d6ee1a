"""A global forward hook that is there only while ddpd waits for a forward pass to begin.

torch.compile must never see it, since it would change what is compiled. So the hook is removed
whenever Dynamo starts to run or to trace something.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules import module as modules

from ddpd._patching import Function, when_imported, wrap

_KEY = -1  # torch's own keys count up from 0


def add(hook: Callable[[torch.nn.Module, Any], None]) -> None:
    modules._global_forward_pre_hooks[_KEY] = hook


def remove() -> Function | None:
    """Returns the hook, if it was there."""
    return modules._global_forward_pre_hooks.pop(_KEY, None)


@functools.cache
def keep_from_dynamo(on_compiled_call: Callable[[], None]) -> None:
    """`on_compiled_call` is called in place of the hook, if a compiled function comes first."""

    def on_entry(choose_callback: Function) -> Function:
        def wrapper(callback: object) -> Any:
            # The callback is None for a function that is not to be compiled.
            if callback is not None and remove():
                on_compiled_call()
            return choose_callback(callback)

        return wrapper

    # The first is for torch.compile, and the other two for export and compiling ahead of time.
    when_imported("torch._dynamo.eval_frame", lambda m: wrap(m, "_callback_from_stance", on_entry))
    when_imported("torch._dynamo.convert_frame", lambda m: wrap(m, "get_traced_fn", _after_removal))
    when_imported(
        "torch._dynamo.output_graph", lambda m: wrap(m.OutputGraph, "__init__", _after_removal)
    )
    if hasattr(modules, "_has_any_global_hook"):  # a compiled module warns if it has
        wrap(modules, "_has_any_global_hook", _without_hook)


def _after_removal(function: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        remove()
        return function(*args, **kwargs)

    return wrapper


def _without_hook(function: Function) -> Function:
    def wrapper() -> Any:
        hook = remove()
        result = function()
        if hook:
            add(hook)
        return result

    return wrapper
