"""Gets and sets the state of a rank's random number generators."""

from __future__ import annotations

import pickle
import random
import struct
import sys
from collections.abc import Callable, Sized
from typing import Any

import torch
from torch.utils.data import IterableDataset

from ddpd._keep import tensors

RandomState = dict[str, bytes]  # by generator

_WORDS = struct.Struct("<625I")  # of a Mersenne Twister; they pack faster than they pickle


class Generators:
    def __init__(self) -> None:
        self._sources: dict[str, tuple[Callable[[], bytes], Callable[[bytes], object]]] = {}
        self._unclaimed: RandomState = {}  # of loaders that the script has not reached again yet
        self._add_torch("torch", torch.get_rng_state, torch.set_rng_state)
        self._add("Python", _pythons_state, _set_pythons_state)

    def get(self) -> RandomState:
        if "NumPy" not in self._sources and "numpy.random" in sys.modules:
            self._add_numpy()
        return self._unclaimed | {name: get() for name, (get, _) in self._sources.items()}

    def set(self, state: RandomState) -> None:
        if "NumPy" in state:
            self._add_numpy()
        for name, value in state.items():
            if name in self._sources:
                self._sources[name][1](value)
            else:
                self._unclaimed[name] = value

    def add_device(self, device: torch.device) -> None:
        module = torch.get_device_module(device)
        self._add_torch(
            "device",
            lambda: module.get_rng_state(device),
            lambda state: module.set_rng_state(state, device),
        )

    def add_loader(self, loader: Any) -> None:
        """Adds what decides the order of a DataLoader's samples, besides torch's own generator."""
        dataset, sampler = loader.dataset, loader._index_sampler
        size = (
            0
            if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized)
            else len(dataset)
        )
        prefix = f"loader of {size} {type(dataset).__name__} by {loader.batch_size}:"
        # A script may make a new loader in each epoch, with a generator that has a new seed.
        self._sources = {x: one for x, one in self._sources.items() if not x.startswith(prefix)}
        if loader.persistent_workers:
            self._add(
                f"{prefix} workers", lambda: bytes(loader._iterator is not None), _starter(loader)
            )
        for owner in (loader, getattr(sampler, "sampler", sampler)):
            if isinstance(own := getattr(owner, "generator", None), torch.Generator):
                self._add_torch(f"{prefix} seed {own.initial_seed()}", own.get_state, own.set_state)

    def _add(self, name: str, get: Callable[[], bytes], set_to: Callable[[bytes], object]) -> None:
        self._sources[name] = get, set_to
        if name in self._unclaimed:
            set_to(self._unclaimed.pop(name))

    def _add_torch(
        self, name: str, get: Callable[[], torch.Tensor], set_to: Callable[[torch.Tensor], object]
    ) -> None:
        self._add(
            name, lambda: tensors.to_bytes(get()), lambda value: set_to(tensors.from_bytes(value))
        )

    def _add_pickled(
        self, name: str, get: Callable[[], object], set_to: Callable[[Any], object]
    ) -> None:
        self._add(name, lambda: pickle.dumps(get(), 5), lambda value: set_to(pickle.loads(value)))

    def _add_numpy(self) -> None:
        import numpy.random

        def get() -> object:  # an array takes several times as long to pickle as its bytes
            state: Any = numpy.random.get_state()
            return (state[0], state[1].tobytes(), *state[2:]) if isinstance(state, tuple) else state

        def set_to(state: Any) -> None:
            if isinstance(state, tuple):
                state = (state[0], numpy.frombuffer(state[1], numpy.uint32), *state[2:])
            numpy.random.set_state(state)

        self._add_pickled("NumPy", get, set_to)


def _pythons_state() -> bytes:
    version, words, gaussian = random.getstate()
    return pickle.dumps((version, _WORDS.pack(*words), gaussian), 5)


def _set_pythons_state(state: bytes) -> None:
    version, words, gaussian = pickle.loads(state)
    random.setstate((version, _WORDS.unpack(words), gaussian))


def _starter(loader: Any) -> Callable[[bytes], None]:
    """Persistent workers draw a seed when they start, which a later epoch must not notice."""

    def start(were_started: bytes) -> None:
        if not were_started or loader._iterator is not None:
            return
        generator = loader.generator or torch.default_generator
        states = torch.get_rng_state(), generator.get_state()
        iter(loader)
        torch.set_rng_state(states[0])
        generator.set_state(states[1])

    return start
