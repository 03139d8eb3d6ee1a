"""What all patches of torch need: to wait for a module's import, and to hide from torch.compile."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from ddpd._recorder import warn_once

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

_pending: dict[str, list[Callable[[ModuleType], None]]] = {}


class _Finder:
    """An import finder that finds nothing itself, and only adds a step to loading some modules."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _pending:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                for patch in _pending.pop(module.__name__, ()):
                    _apply(patch, module)

            spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Calls `patch` with the module, now or when the script imports it."""
    if name in sys.modules:
        _apply(patch, sys.modules[name])
    else:
        _pending.setdefault(name, []).append(patch)


def _apply(patch: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        patch(module)
    except (AttributeError, ValueError) as error:
        warn_once(f"ddpd does not know this version of {module.__name__}, and skips it: {error}")


def wrap(owner: object, name: str, make_wrapper: Callable[[Function], Function]) -> None:
    """Replaces a function of a module or a class by `make_wrapper(function)`."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(make_wrapper(original)))


def hide_from_dynamo(module_name: str) -> None:
    """Makes torch.compile skip the frames of all of a module's functions, when they are called."""

    def hide(eval_frame: ModuleType) -> None:
        def skip(code: CodeType) -> None:
            eval_frame.skip_code(code)
            for inner in code.co_consts:
                if isinstance(inner, CodeType):
                    skip(inner)

        items = list(vars(sys.modules[module_name]).values())
        items += [member for item in items if type(item) is type for member in vars(item).values()]
        for item in items:
            function = getattr(item, "__wrapped__", item) if callable(item) else None
            if getattr(function, "__module__", None) == module_name and hasattr(
                function, "__code__"
            ):
                skip(function.__code__)  # type: ignore[union-attr]

    when_imported("torch._dynamo", lambda _: hide(sys.modules["torch._dynamo.eval_frame"]))


def call_without_dynamo(function: Function, *args: Any) -> Any:
    """Under torch.compile, Dynamo would otherwise look at each frame that the function calls."""
    set_callback = torch._C._dynamo.eval_frame.set_eval_frame
    previous = set_callback(None)
    try:
        return function(*args)
    finally:
        set_callback(previous)


def breaks_graph(function: _F) -> _F:
    """Makes torch.compile call the function in every step, where it would otherwise trace it."""
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return function
