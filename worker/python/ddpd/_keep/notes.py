"""A note has all the small state of one rank at one moment. It is written to the node's memory."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import torch

from ddpd._keep import tensors
from ddpd._keep.memory import NOTE_SLOTS, NodeMemory
from ddpd._keep.objects import SmallState
from ddpd._keep.random_state import RandomState

# A rank that dies in its optimizer's step has not noted the step that the others finish. But they
# need its gradients for that, so it has made this note of the step: just before backward.
BEFORE_BACKWARD = -1


class Key(NamedTuple):
    attempt: int
    step: int  # the steps that have finished
    boundary: int  # 0 at the step's end, then 1, 2… as outer loops go on; or BEFORE_BACKWARD


class ItemsInfo(NamedTuple):
    """What a loop iterates over. It shows when a script has changed that after a restart."""

    start: int | None  # of a range
    length: int | None  # of a list, or of all ranks' samples
    epoch: int | None  # of a DistributedSampler


class Position(NamedTuple):
    """Of one loop."""

    ordinal: int  # among the loops in the same iteration of the loop around it
    count: int  # type: ignore[assignment]  # the items that are done
    start_random: RandomState  # before it was iterated, which may shuffle
    item_random: RandomState | None  # before the current item's iteration
    items: ItemsInfo
    begins_epoch: bool  # no loop before it, in the same iteration, had so high an epoch


@dataclasses.dataclass
class Note:
    key: Key
    positions: list[Position]  # the outermost first
    random: RandomState
    objects: dict[str, SmallState]
    ends_loop: bool = False  # the innermost has no further item
    draws_after_backward: bool = False  # random numbers, in the latest step
    is_reached: bool = True  # by the device; its host may be steps ahead

    def encode(self) -> bytes:
        """Leaves out the tensors that have not arrived from the device."""
        fields = vars(self) | {
            "key": tuple(self.key),
            "positions": [
                (*one[:-2], tuple(one.items), one.begins_epoch) for one in self.positions
            ],
            "objects": {
                name: (data, flats if self.is_reached or not _is_pinned(flats) else None)
                for name, (data, flats) in self.objects.items()
            },
        }
        return tensors.dumps(fields, lambda flat: (tensors.to_bytes(flat), flat.dtype))

    @staticmethod
    def decode(data: bytes) -> Note:
        fields = tensors.loads(data, lambda reference: tensors.from_bytes(*reference))
        fields["key"] = Key(*fields["key"])
        fields["positions"] = [
            Position._make((*one[:-2], ItemsInfo(*one[-2]), one[-1])) for one in fields["positions"]
        ]
        fields["objects"] = {name: SmallState(*one) for name, one in fields["objects"].items()}
        return Note(**fields)

    def start_copy_to_host(self) -> None:
        """Enqueues it on the current stream."""
        self.is_reached = False
        for name, (data, flats) in self.objects.items():
            if flats and not all(flat.is_cpu for flat in flats):
                self.objects[name] = SmallState(data, _PinnedFlats(map(_to_host, flats)))


class _PinnedFlats(list[torch.Tensor]):
    """Their values are there only once the device has come that far."""

    def __reduce__(self) -> Any:
        return list, (list(self),)


def _is_pinned(flats: object) -> bool:
    return isinstance(flats, _PinnedFlats)


def _to_host(flat: torch.Tensor) -> torch.Tensor:
    if flat.is_cpu:
        return flat
    on_host = torch.empty(flat.shape, dtype=flat.dtype, device="cpu", pin_memory=True)
    return on_host.copy_(flat, non_blocking=True)


class NoteStore:
    """One rank's latest notes. It also has those from which its attempt has resumed."""

    _RESUMED_SLOTS = 3

    def __init__(self, memory: NodeMemory) -> None:
        self._memory = memory
        self._slots: dict[Key, int] = {}  # the oldest first

    def write(self, note: Note) -> None:
        slot = self._slots.pop(note.key, self._RESUMED_SLOTS + len(self._slots))
        if slot == NOTE_SLOTS:
            slot = self._slots.pop(next(iter(self._slots)))
        self._slots[note.key] = slot
        self._memory.write_note(slot, note.encode())

    def write_resumed(self, notes: list[Note]) -> None:
        """Keeps them for as long as the state that they belong to may be needed again."""
        for slot, note in enumerate(notes):
            self._memory.write_note(slot, note.encode())

    def read_all(self) -> dict[Key, Note]:
        records = (self._memory.read_note(slot) for slot in reversed(range(NOTE_SLOTS)))
        return {note.key: note for note in map(Note.decode, filter(None, records))}
