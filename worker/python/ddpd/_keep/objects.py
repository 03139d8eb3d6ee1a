"""Wraps each kind of object that a script can keep.

An object's state has two parts. The large one, such as weights, changes only in an optimizer's
step, so a survivor still has it when another rank fails. The small one, such as a learning rate or
BatchNorm's statistics, may change at any time, and is copied at every step. state_dict() costs too
much for that, or waits for the device, so the common kinds have their own way.
"""

from __future__ import annotations

import collections
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from ddpd._keep import tensors


class SmallState(NamedTuple):
    data: bytes
    flats: list[torch.Tensor] | None  # its tensors, concatenated; None while they are on the device


class Version(NamedTuple):
    """Differs once an object's large state has changed."""

    writes: int  # in place
    addresses: int  # a hash, for tensors that are replaced


def _version_of(large: list[torch.Tensor], with_addresses: bool) -> Version:
    addresses = (
        hash(tuple(map(torch.Tensor.data_ptr, filter(tensors.is_plain, large))))
        if with_addresses
        else 0
    )
    return Version(sum(tensor._version for tensor in large), addresses)


class Kept:
    """Any object with state_dict() and load_state_dict()."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._large: list[torch.Tensor] = []

    def signature(self) -> str:
        """Differs for an object that cannot take this one's state."""
        return type(self.value).__name__

    def state(self) -> Any:
        return self.value.state_dict()

    def large_tensors(self) -> list[torch.Tensor]:
        """For this class, those that small_state() has last seen."""
        return self._large

    def parameters(self) -> list[torch.Tensor]:
        """Returns those whose gradients decide its large state."""
        return []

    def version(self, with_addresses: bool) -> Version:
        if self._large and type(self) is Kept:  # it may have replaced its tensors
            return _version_of(
                [x for x in tensors.split(self.state())[1] if not tensors.is_small(x)], True
            )
        return _version_of(self._large, with_addresses)

    def first_non_finite(self, _state: Any) -> str | None:
        return None

    def small_state(self) -> SmallState:
        small, self._large = _separate(self.value.state_dict())
        return small

    def restore(self, state: Any | None, small: SmallState | None) -> None:
        """Takes the large part from `state`, and the rest from `small`. None keeps a part."""
        large = _separate(self.state() if state is None else state)[1]
        whole = _combine(small or self.small_state(), large, copies_large=state is not None)
        self.value.load_state_dict(whole)
        self.small_state()


class KeptModule(Kept):
    def __init__(self, module: torch.nn.Module) -> None:
        while hasattr(module, "_orig_mod") or isinstance(
            module, torch.nn.parallel.DistributedDataParallel
        ):
            module = getattr(module, "_orig_mod", None) or module.module  # type: ignore[assignment]
        super().__init__(module)
        self._parameters = dict(module.named_parameters())
        self._large = list(self._parameters.values())
        self._buffers: list[tuple[dict[str, Any], str]] = []  # a buffer may be replaced
        for owner in module.modules():
            for name, buffer in owner._buffers.items():
                if buffer is None or name in owner._non_persistent_buffers_set:
                    continue
                if tensors.is_small(buffer):
                    self._buffers.append((owner._buffers, name))
                else:
                    self._large.append(buffer)
        # Some models have -inf in a parameter on purpose.
        self._finite = [name for name, one in self._parameters.items() if tensors.is_finite(one)]

    def signature(self) -> str:
        shapes = [(name, tuple(one.shape)) for name, one in self._parameters.items()]
        return f"{len(shapes)} parameters, {zlib.crc32(str(shapes).encode()):08x}"

    def parameters(self) -> list[torch.Tensor]:
        return list(self._parameters.values())

    def first_non_finite(self, state: Any) -> str | None:
        bad = (
            name for name in self._finite if name in state and not tensors.is_finite(state[name])
        )
        return next(bad, None)

    def small_state(self) -> SmallState:
        return SmallState(b"", tensors.flatten([owner[name] for owner, name in self._buffers]))

    def state_without_buffers(self) -> Any:
        """Has zeros for the small buffers, which DDP may be broadcasting. A note has them."""
        small = {tensors.identity_of(owner[name]) for owner, name in self._buffers}

        def replace(one: torch.Tensor) -> torch.Tensor:
            return torch.zeros_like(one, device="cpu") if tensors.identity_of(one) in small else one

        return tensors.map_tensors(self.state(), replace)

    def restore(self, state: Any | None, small: SmallState | None) -> None:
        if state is not None:
            self.value.load_state_dict(state)
        if small is not None and small.flats is not None:
            tensors.unflatten_into([owner[name] for owner, name in self._buffers], small.flats)


# The indices of the parameters that have state; and by state key, their values on the host.
HostState = tuple[list[int], dict[str, Any]]


class KeptOptimizer(Kept):
    def __init__(self, optimizer: Any) -> None:
        super().__init__(optimizer)
        self.is_zero = type(optimizer).__name__ == "ZeroRedundancyOptimizer"
        self._owner = optimizer.optim if self.is_zero else optimizer  # of this rank's state

    def signature(self) -> str:
        sizes = [len(group["params"]) for group in self.value.param_groups]
        return f"{type(self._owner).__name__} of {sizes} parameters"

    def state(self) -> Any:
        return self._owner.state_dict()

    def parameters(self) -> list[torch.Tensor]:
        return [parameter for group in self.value.param_groups for parameter in group["params"]]

    def large_tensors(self) -> list[torch.Tensor]:
        return tensors.split(self.state())[1]

    def version(self, with_addresses: bool) -> Version:
        """Steps are tracked apart. load_state_dict() replaces the dictionary."""
        return Version(0, id(self._owner.state) if with_addresses else 0)

    def small_state(self) -> SmallState:
        return _separate([group | {"params": None} for group in self.value.param_groups])[0]

    def restore(self, state: Any | None, small: SmallState | None) -> None:
        if state is not None:
            # An optimizer adopts the tensors that are on the right device already.
            has_cpu_state = any(one.is_cpu for one in self.parameters())
            self._owner.load_state_dict(
                tensors.map_tensors(
                    state, lambda one: one.clone() if has_cpu_state or one.dim() == 0 else one
                )
            )
        if small is not None:
            for group, saved in zip(self.value.param_groups, _combine(small, []), strict=True):
                group.update(saved | {"params": group["params"]})

    def host_state(self) -> HostState:
        """Copies the state that is not on the device, such as Adam's step counts.

        The host changes it when it enqueues a step, which a device that hangs never runs.
        """
        states = [self._owner.state.get(parameter) for parameter in self.parameters()]
        indices = [index for index, state in enumerate(states) if state]
        values: dict[str, Any] = {}
        for key, first in states[indices[0]].items() if indices else ():
            is_tensor = isinstance(first, torch.Tensor)
            if not is_tensor or (first.is_cpu and first.dim() == 0):
                column = [states[index].get(key, first) for index in indices]
                values[key] = torch.stack(column) if is_tensor else column
        return indices, values

    def state_with(self, host_state: HostState) -> Any:
        indices, values = host_state
        state = self.state()
        own = {index: dict(state["state"][index]) for index in indices}
        for key, column in values.items():
            for one, value in zip(own.values(), column, strict=True):
                if key in one:
                    one[key] = value
        return state | {"state": own}


class KeptScaler(Kept):
    def small_state(self) -> SmallState:
        scaler = self.value
        if getattr(scaler, "_scale", None) is None:
            return SmallState(b"", [])
        return SmallState(b"", tensors.flatten([scaler._scale, scaler._growth_tracker]))

    def restore(self, state: Any | None, small: SmallState | None) -> None:
        state = self.state() if state is None else state
        if small is not None and small.flats:
            scale, count = (flat.item() for flat in small.flats)
            state = state | {"scale": scale, "_growth_tracker": count}
        self.value.load_state_dict(state)


def wrap(name: str, value: Any) -> Kept:
    if not hasattr(value, "state_dict") or not hasattr(value, "load_state_dict"):
        raise TypeError(
            f"ddpd.keep: {name} needs state_dict() and load_state_dict(), but is a "
            f"{type(value).__name__}"
        )
    if isinstance(value, torch.nn.Module):
        return KeptModule(value)
    if isinstance(value, torch.optim.Optimizer):
        return KeptOptimizer(value)
    kept = KeptScaler(value) if isinstance(value, torch.amp.GradScaler) else Kept(value)
    try:
        kept.small_state()
    except Exception as error:
        raise TypeError(f"ddpd.keep: cannot pickle the state of {name}: {error}") from error
    return kept


def device_of(objects: Iterable[Kept]) -> torch.device | None:
    """Returns the accelerator that their state is on, if there is one."""
    devices = (
        one.device
        for kept in objects
        for one in kept.parameters() or [*kept.large_tensors(), *(kept.small_state().flats or ())]
    )
    return next((device for device in devices if device.type not in ("cpu", "meta")), None)


def _separate(state: object) -> tuple[SmallState, list[torch.Tensor]]:
    small: list[torch.Tensor] = []
    large: list[torch.Tensor] = []

    def reference_to(tensor: torch.Tensor) -> object:
        if not tensors.is_small(tensor):
            large.append(tensor)
            return len(large) - 1, tensor.device.type, None
        small.append(tensor)
        return tensor.dtype, tensor.device.type, tuple(tensor.shape)

    data = tensors.dumps(state, reference_to)
    return SmallState(data, tensors.flatten(small) if small else []), large


def _combine(small: SmallState, large: list[torch.Tensor], copies_large: bool = False) -> Any:
    """Puts each tensor on the kind of device that it was on."""
    unused = iter(small.flats or ())
    flats: dict[object, torch.Tensor] = {}
    taken = collections.Counter[object]()

    def tensor_for(reference: tuple[Any, str, tuple[int, ...] | None]) -> torch.Tensor:
        which, device, shape = reference
        if shape is None:
            return large[int(which)].to(device, copy=copies_large)
        key, size = (which, device), torch.Size(shape).numel()
        if key not in flats:
            flats[key] = next(unused)
        taken[key] += size
        return flats[key][taken[key] - size : taken[key]].view(shape).to(device, copy=True)

    return tensors.loads(small.data, tensor_for)
