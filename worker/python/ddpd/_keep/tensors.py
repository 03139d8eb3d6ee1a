"""Pickles state without its tensors, and gets at a tensor's bytes."""

from __future__ import annotations

import ctypes
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch

# A tensor up to this size is copied at every step. A larger one is copied only for a handover.
SMALL_BYTES = 64 << 10


def _tensor(_reference: object) -> torch.Tensor:
    """Stands for a tensor in a pickle. Checkpoints have this name in them."""
    raise pickle.UnpicklingError("only ddpd can read this")


def dumps(value: object, reference_to: Callable[[torch.Tensor], object]) -> bytes:
    """Pickles each tensor as `reference_to(tensor)`, or in torch's own way if that is None."""
    file = io.BytesIO()
    _Pickler(file, reference_to).dump(value)
    return file.getvalue()


def loads(data: bytes, tensor_for: Callable[[Any], object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if name == _tensor.__name__ and module.startswith("ddpd"):
                return tensor_for
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(data)).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reference_to: Callable[[torch.Tensor], object]) -> None:
        super().__init__(file, protocol=5)
        self._reference_to = reference_to

    def reducer_override(self, value: object) -> Any:
        reference = self._reference_to(value) if isinstance(value, torch.Tensor) else None
        return NotImplemented if reference is None else (_tensor, (reference,))


def split(value: object) -> tuple[bytes, list[torch.Tensor]]:
    """Returns a pickle in which each tensor is an index into the list."""
    tensors: list[torch.Tensor] = []

    def index_of(tensor: torch.Tensor) -> int:
        tensors.append(tensor)
        return len(tensors) - 1

    return dumps(value, index_of), tensors


def map_tensors(value: object, change: Callable[[torch.Tensor], object]) -> Any:
    """Returns a deep copy of `value`. Tied weights stay tied."""
    data, tensors = split(value)
    changed: dict[object, object] = {}

    def tensor_for(index: int) -> object:
        key = identity_of(tensors[index])
        if key not in changed:
            changed[key] = change(tensors[index])
        return changed[key]

    return loads(data, tensor_for)


def identity_of(tensor: torch.Tensor) -> object:
    """Is equal for two tensors that view the same memory in the same way."""
    if not is_plain(tensor) or tensor.numel() == 0:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def is_plain(tensor: torch.Tensor) -> bool:
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    return is_ordinary and tensor.layout == torch.strided and not tensor.is_meta


def is_small(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and tensor.nbytes <= SMALL_BYTES


def is_dtensor(tensor: object) -> bool:
    return hasattr(tensor, "device_mesh")


def local_part(tensor: Any) -> torch.Tensor:
    part: torch.Tensor = tensor._local_tensor if is_dtensor(tensor) else tensor
    return part.detach()


def with_local_part(dtensor: Any, part: torch.Tensor) -> Any:
    return type(dtensor)(part, dtensor._spec, requires_grad=False)


def is_finite(tensor: torch.Tensor) -> bool:
    values = local_part(tensor)
    if not is_plain(values) or not values.is_floating_point() or values.element_size() < 2:
        return True
    return bool(values.sum().isfinite() or values.isfinite().all())  # the sum needs no memory


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """Views a dense tensor on the CPU, which the caller must keep alive."""
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def to_bytes(tensor: torch.Tensor) -> bytes:
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def from_bytes(data: bytes, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    if not data:
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(data), dtype=dtype)


def _groups(tensors: Sequence[torch.Tensor]) -> list[list[torch.Tensor]]:
    groups: dict[object, list[torch.Tensor]] = {}
    for tensor in tensors:
        groups.setdefault((tensor.device, tensor.dtype), []).append(tensor)
    return list(groups.values())


def flatten(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies them into one tensor for each device and dtype."""
    return [_joined(group).detach() for group in _groups(tensors)]


def _joined(group: list[torch.Tensor]) -> torch.Tensor:
    dimensions = {tensor.dim() for tensor in group}  # a view of each costs more than its copy
    if dimensions == {0}:
        return torch.stack(group)
    return torch.cat(group if dimensions == {1} else [tensor.flatten() for tensor in group])


def unflatten_into(tensors: Sequence[torch.Tensor], flats: Sequence[torch.Tensor]) -> None:
    with torch.no_grad():
        for group, flat in zip(_groups(tensors), flats, strict=True):
            for tensor, values in zip(group, flat.split([x.numel() for x in group]), strict=True):
                tensor.copy_(values.view(tensor.shape))
