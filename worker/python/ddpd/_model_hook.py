"""The interface of the hook that ddpd registers on each model's reducer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    import torch
    import torch.distributed as dist
    from torch._C._distributed_c10d import Reducer

# The names that the native module gives to HookOrigin, of worker/runtime/training_session.hpp.
Origin = Literal["JOB", "SCRIPT", "DDP"]
CommHook = Callable[..., Any]


class ModelHook(Protocol):
    """Runs a model's active hook, and times its steps. See NativeHook and FallbackHook.

    The reducer is an argument of the methods, because a stored reference would keep it alive.
    """

    number: int
    """The model's number in the meter."""

    label: str

    def steps(self, reducer: Reducer) -> int:
        """Returns the number of steps that have ended."""

    def take_bad_gradients(self, reducer: Reducer) -> list[tuple[int, torch.Tensor]]:
        """Returns the steps and parameters whose gradients were not finite before their reduction.

        The first call starts to check them.
        """

    def forward_started(self) -> None: ...

    def forward_ended(self, outputs: list[torch.Tensor]) -> None:
        """The backward pass is timed from when it reaches one of `outputs`."""

    def abandon_step(self, reducer: Reducer) -> None:
        """Called when the reducer has been reset, and will not finish its step."""

    def await_abandoned_step(self, reducer: Reducer) -> None:
        """Called before a forward pass. Waits for the collectives of an unfinished step."""

    def set_group(self, reducer: Reducer, group: dist.ProcessGroup) -> bool:
        """Called when the reducer has a new group. Returns whether to offer the job's hook anew."""

    def offer(
        self, reducer: Reducer, origin: Origin, name: str, state: object, hook: CommHook
    ) -> None:
        """Activates a Python hook, unless the job's `script_hook` says to ignore it or to raise."""

    def offer_builtin(self, reducer: Reducer, name: str, register: Callable[[], object]) -> None:
        """The same for one of torch's C++ hooks, which `register` would put on the reducer."""
