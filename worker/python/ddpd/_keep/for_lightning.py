"""ddpd.keep_trainer() for Lightning's Trainer.

Lightning's own resuming starts the DataLoader afresh in mid-epoch, so this does not use it. It sets
the loops' counters, and moves the loader on.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ddpd import _keep
from ddpd._keep import loaders
from ddpd._patching import Function, wrap


def _all_loops(loop: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, loop
    for name, value in vars(loop).items():
        if hasattr(value, "_load_from_state_dict") and hasattr(value, "restarting"):
            yield from _all_loops(value, f"{prefix}{name}.")


class _Progress:
    """The counters of the loops, and the state of the callbacks."""

    def __init__(self, trainer: Any) -> None:
        self.restored_batches: int | None = None  # of the epoch
        self._trainer = trainer

    def state_dict(self) -> dict[str, Any]:
        callbacks = {one.state_key: one.state_dict() for one in self._trainer.callbacks}
        return {"loops": self._trainer.fit_loop.state_dict(), "callbacks": callbacks}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        fit_loop = self._trainer.fit_loop
        for prefix, loop in _all_loops(fit_loop):
            loop._load_from_state_dict(saved["loops"], prefix)
        for callback in self._trainer.callbacks:
            if state := saved["callbacks"].get(callback.state_key):
                callback.load_state_dict(state)
        self.restored_batches = fit_loop.epoch_loop.batch_progress.current.completed


class LightningAdapter:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._progress = _Progress(trainer)
        self._steps: Any = None
        wrap(trainer.fit_loop, "run", self._around_training)
        wrap(trainer.fit_loop, "on_run_start", self._before_start)
        wrap(trainer.fit_loop.epoch_loop, "advance", self._before_batch)

    def _around_training(self, run: Function) -> Function:
        def wrapper() -> None:
            try:
                run()
            finally:
                if self._steps:
                    self._steps.close()

        return wrapper

    def _before_start(self, start: Function) -> Function:
        def wrapper() -> None:
            trainer = self._trainer
            objects = {"model": trainer.lightning_module, "trainer": self._progress}
            objects |= {f"optimizer_{i}": one for i, one in enumerate(trainer.optimizers)}
            schedules = enumerate(trainer.lr_scheduler_configs)
            objects |= {f"schedule_{i}": one.scheduler for i, one in schedules}
            if scaler := getattr(trainer.precision_plugin, "scaler", None):
                objects["scaler"] = scaler
            _keep.keep(**objects)
            if self._progress.restored_batches is not None:
                self._start_epoch_again()
            start()

        return wrapper

    def _start_epoch_again(self) -> None:
        """This also overrides a checkpoint of Lightning's own, which can only be older."""
        fit_loop = self._trainer.fit_loop
        fit_loop.restarting = False
        fit_loop.update_restart_stage()
        for counter in (fit_loop.epoch_progress.total, fit_loop.epoch_progress.current):
            counter.ready = counter.started = counter.processed

    # A step includes the validation that follows it, and an epoch's last step the epoch's end.
    def _before_batch(self, advance: Function) -> Function:
        def wrapper(fetcher: Any) -> None:
            if self._steps is None:
                if (count := self._progress.restored_batches) is not None:
                    _skip(fetcher, count)
                self._steps = iter(_keep.resume(itertools.count()))
            next(self._steps, None)
            advance(fetcher)

        return wrapper


def _skip(fetcher: Any, count: int) -> None:
    iter(fetcher)
    iterators = fetcher.iterator._iterator.iterators
    if len(iterators) == 1 and fetcher.length is not None:
        iterators[0] = loaders.skip(iterators[0], count)
        fetcher.fetched = count
    else:
        loaders.skip(_batches_of(fetcher), count)


def _batches_of(fetcher: Any) -> Iterator[Any]:
    """Does not call iter() on the fetcher, which would start it afresh."""
    while (batch := next(fetcher, None)) is not None:
        yield batch
