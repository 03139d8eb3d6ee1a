"""The ModelHook for a torch that has native hooks. It forwards to a DdpAdapter in C++."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch.distributed as dist
    from torch._C._distributed_c10d import Reducer

    from ddpd._model_hook import CommHook, Origin


class NativeHook:
    def __init__(
        self, native: ModuleType, reducer: Reducer, name: str, register: Callable[..., None]
    ) -> None:
        """Installs the adapter. `register` is torch's own function that registers a Python hook."""
        self._native = native
        self._register = register
        timer = native.install(reducer, name)
        self.number: int = timer.number
        self.label: str = timer.label.decode(errors="replace")
        # These are bound to the native functions, so that a step pays for no further Python call.
        self.forward_started: Any = timer.forward_started
        self.forward_ended: Any = timer.forward_ended
        self.steps: Any = native.steps_of
        self.take_bad_gradients: Any = native.take_bad_gradients
        self.abandon_step: Any = native.abandon_step
        self.await_abandoned_step: Any = native.await_abandoned_step

    def set_group(self, reducer: Reducer, group: dist.ProcessGroup) -> bool:
        self._native.leave_old_group(reducer)
        return False  # the adapter reads the group from the reducer, and reloads the hook itself

    def offer(
        self, reducer: Reducer, origin: Origin, name: str, state: object, hook: CommHook
    ) -> None:
        native_origin = getattr(self._native.Origin, origin)
        self._native.adopt(
            reducer, native_origin, name, lambda: self._register(reducer, state, hook)
        )

    def offer_builtin(self, reducer: Reducer, name: str, register: Callable[[], object]) -> None:
        self._native.adopt(reducer, self._native.Origin.SCRIPT, name, register)
