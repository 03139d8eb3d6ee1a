"""The `python` hook: imports the job's function, and makes its state."""

from __future__ import annotations

import functools
import inspect
import itertools
import json
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket

from ddpd._recorder import record_end, record_start

_model_numbers = itertools.count()


class Recorder:
    """`state.cref`: spans, and the name of the model's backend."""

    record_start = staticmethod(functools.partial(record_start, device=True))
    record_end = staticmethod(record_end)

    def __init__(self, backend: str) -> None:
        self.backend = backend


class HookState:
    """What a `python` hook gets as its state, unless the job configures another."""

    def __init__(self, process_group: dist.ProcessGroup) -> None:
        self.process_group = process_group
        self.cref = Recorder(str(dist.get_backend(process_group)))
        self.batch_number = -1
        """Counts the model's steps from 0."""
        self._model = next(_model_numbers)

    def get_key(self, bucket_index: int) -> str:
        """A span key that no other model, step or bucket has. Take it before the hook returns."""
        return f"{self._model},{self.batch_number},{bucket_index}"

    def _on_bucket(self, bucket: GradBucket) -> None:
        # In a static graph's first step every bucket has index 0, so each counts as a step there,
        # which keeps the keys apart.
        if bucket.index() == 0:
            self.batch_number += 1


def configured_hook(
    options: dict[str, str], group: dist.ProcessGroup
) -> tuple[object, Callable[..., Any]]:
    function = _load(options, "function")
    if not callable(function):
        raise TypeError(f"ddpd: hook.function {options['function']} is not callable")
    _check_signature(function, options["function"])
    if "state" in options:
        return _make_state(options, group), function
    # PyTorch's stateless hooks say by this name that they want the group itself.
    if next(iter(inspect.signature(function).parameters), None) == "process_group":
        return group, function

    def hook(state: HookState, bucket: GradBucket) -> Any:
        state._on_bucket(bucket)
        return function(state, bucket)

    return HookState(group), hook


def _check_signature(function: Callable[..., Any], name: str) -> None:
    try:
        inspect.signature(function).bind("state", "bucket")
    except TypeError as error:
        raise TypeError(f"ddpd: hook.function {name} must take (state, bucket): {error}") from None


def _load(options: dict[str, str], option: str) -> Any:
    """Imports as the script would, and failing that from the job's workdir."""
    reference = options[option]
    workdir = os.environ.get("DDPD_WORKDIR", os.getcwd())
    borrowed = workdir not in sys.path
    if borrowed:
        sys.path.append(workdir)
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"ddpd: cannot import hook.{option} {reference}: {error}") from error
    finally:
        if borrowed:
            sys.path.remove(workdir)


def _make_state(options: dict[str, str], group: dist.ProcessGroup) -> object:
    source = _load(options, "state")
    arguments = json.loads(options.get("state_args", "{}"))
    if not (inspect.isclass(source) or inspect.isroutine(source)):
        if arguments:
            raise TypeError(f"ddpd: hook.state {options['state']} cannot take hook.state_args")
        return source
    try:
        wants_group = "process_group" in inspect.signature(source).parameters
    except ValueError:  # built-in types such as dict have no signature
        wants_group = False
    if wants_group:
        arguments.setdefault("process_group", group)
    return source(**arguments)
