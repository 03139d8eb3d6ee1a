"""A snapshot has the kept objects' state, and what its donor knew when it took that.

In a state area it is the tensors' bytes, and then a pickle that refers to them.
"""

from __future__ import annotations

import dataclasses
import datetime
import hmac
from typing import Any

import torch
import torch.distributed as dist

from ddpd._keep import tensors
from ddpd._keep.memory import Header, NodeMemory
from ddpd._keep.notes import Note

_ALIGNMENT = 64
_BROADCAST_BYTES = 256 << 20


@dataclasses.dataclass
class Snapshot:
    states: dict[str, Any]  # by the objects' names
    world_size: int
    notes: list[Note]  # the donor's: at the step's end, and then perhaps one from an outer loop
    previous: Note | None  # the donor's last note before those
    bucket_orders: dict[str, list[int]]  # by DDP model
    common_generators: list[str]  # those with the same state on all ranks
    has_lost_position: bool = False  # of a loop that was not nested in the others
    ranks_step_together: bool = True  # they do not under DDP's join()
    # The optimizers that have stepped since the last note. A kept one is named.
    applied: list[str] = dataclasses.field(default_factory=list)
    # For each of `notes`, the objects whose large state something else has changed since.
    changed: list[list[str]] = dataclasses.field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        previous = self.previous and self.previous.encode()
        return vars(self) | {"notes": [note.encode() for note in self.notes], "previous": previous}

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> Snapshot:
        previous = fields["previous"] and Note.decode(fields["previous"])
        notes = [Note.decode(note) for note in fields["notes"]]
        return Snapshot(**fields | {"notes": notes, "previous": previous})


def write(snapshot: Snapshot, memory: NodeMemory, area: int) -> Header:
    """Copies one tensor at a time, on the current stream. Returns what read() needs of a header."""
    references: dict[object, object] = {}
    end = 0

    def reference_to(tensor: torch.Tensor) -> object:
        nonlocal end
        if not tensors.is_plain(tensor) or tensor.numel() == 0:
            return None
        key = tensors.identity_of(tensor)
        if key not in references:
            dense = tensor.detach().to("cpu", copy=not tensor.is_contiguous())
            memory.write(area, end, tensors.bytes_of(dense))
            references[key] = end, dense.dtype, tuple(dense.shape), dense.stride()
            end += -(-dense.nbytes // _ALIGNMENT) * _ALIGNMENT
        return references[key]

    memory.free(area)
    data = tensors.dumps(snapshot.as_dict(), reference_to)
    memory.write(area, end, data)
    return {"area": area, "pickle_at": end, "size": end + len(data)}


def read(memory: NodeMemory, header: Header) -> Snapshot:
    """Its large tensors view the area, so whoever keeps one must copy it."""
    mapping = memory.map(header["area"], header["size"])

    def tensor_for(reference: Any) -> torch.Tensor:
        offset, dtype, shape, stride = reference
        flat = torch.frombuffer(
            mapping, dtype=dtype, count=torch.Size(shape).numel(), offset=offset
        )
        tensor = flat.as_strided(shape, stride)
        return tensor.clone() if tensors.is_small(tensor) else tensor

    return Snapshot.from_dict(tensors.loads(mapping[header["pickle_at"] :], tensor_for))


def sign(memory: NodeMemory, header: Header) -> Header:
    """The workers' store and Gloo are open to anyone, and a pickle can call any function."""
    data = memory.map(header["area"], header["size"])[header["pickle_at"] :]
    return header | {"mac": hmac.new(memory.key(), data, "sha256").hexdigest()}


def verified(memory: NodeMemory, header: Header) -> Header:
    if not hmac.compare_digest(sign(memory, header)["mac"], header["mac"]):
        raise RuntimeError(
            "ddpd.keep: the state that has arrived is not signed by a rank of this job"
        )
    return header


def broadcast(memory: NodeMemory, header: Header, store: Any, index: int, count: int) -> None:
    """Copies an area from the first of `count` ranks to the others, over Gloo."""
    mapping = memory.map(header["area"], header["size"], to_fill=index > 0)
    group = vars(dist)["ProcessGroupGloo"](store, index, count, datetime.timedelta(minutes=30))
    for piece in torch.frombuffer(mapping, dtype=torch.uint8).split(_BROADCAST_BYTES):
        group.broadcast([piece]).wait()
    group.barrier().wait()  # so that no rank closes its connections early
