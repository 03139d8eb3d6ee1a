"""ddpd.keep() and ddpd.resume(). docs/recovery.md describes them, and session.py how they work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from ddpd import _recorder

if TYPE_CHECKING:
    from ddpd._keep.session import Session

Item = TypeVar("Item")

_session: Session | None = None


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def keep(**objects: Stateful) -> None:
    """Keeps these objects across restarts. After a restart, it restores them.

    Every rank must call it, after init_process_group() and before the loops that use resume().
    Without a daemon it does nothing.
    """
    global _session
    if not _recorder.is_attached() or not objects:
        return
    if _session is None:
        from ddpd._keep.session import Session

        _session = Session(objects)
    else:
        _session.add(objects)


def keep_trainer(trainer: Any) -> None:
    """Does keep() and resume() for a Trainer of Transformers or of Lightning, before it trains."""
    if not _recorder.is_attached():
        return
    from ddpd._keep.for_lightning import LightningAdapter
    from ddpd._keep.for_transformers import TransformersAdapter

    adapter = LightningAdapter if hasattr(trainer, "fit_loop") else TransformersAdapter
    try:
        adapter(trainer)
    except AttributeError as error:
        raise TypeError(
            "ddpd.keep_trainer: this is not a Trainer of Transformers 5 or Lightning 2 that ddpd "
            f"knows: {error}"
        ) from error


def resume(items: Iterable[Item]) -> Resumed[Item]:
    """Iterates over `items`. After a restart, it goes on where it was at the last finished step.

    Such loops may nest. Without a daemon it yields every item.
    """
    return Resumed(items)


class Resumed(Generic[Item]):
    def __init__(self, items: Iterable[Item]) -> None:
        self._items = items

    def __len__(self) -> int:
        """Counts the items that are skipped too."""
        return len(self._items)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Item]:
        if _session is not None:
            return _session.loops.iterate(self._items)
        if _recorder.is_attached():
            _recorder.warn_once("ddpd.resume() does nothing, since ddpd.keep() has not been called")
        return iter(self._items)
