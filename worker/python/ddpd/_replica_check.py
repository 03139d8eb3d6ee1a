"""Reports the checksums of a DDP model's parameters, and optimizer steps with no reduction."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from ddpd import _threads
from ddpd._checksums import checksums_of
from ddpd._guard import Check
from ddpd._readback import Readback, is_capturing

# Replicas are compared before these steps, and before each multiple of the last.
_COMPARED_STEPS = (0, 4, 16, 64)

# So that a report fits the ring buffer. Later parameters share checksums with earlier ones.
_MAX_CHECKSUMS = 4096
_MAX_NAME_BYTES = 128 << 10

_MAX_UNREDUCED_STEPS = 3  # a library may make one, to initialize the optimizer's state
_UNREDUCED_STEPS_PER_COMPARISON = 50


class ReplicaCheck(Check):
    def __init__(
        self, model: Any, label: str, steps: Callable[[], int], may_differ: Callable[[], bool]
    ) -> None:
        super().__init__(label, model.process_group)
        self._model = weakref.ref(model)
        self._steps = steps
        self._may_differ = may_differ
        named = dict(model.module.named_parameters())
        self._names = [name for name in named if name not in model.parameters_to_ignore]
        self._reduced = {id(named[name]) for name in self._names if named[name].requires_grad}
        self._checksums = Readback[tuple[str, int, list[int]]]()
        self._compared_at = -1
        self._owes_names = model.process_group.rank() == 0
        # For each optimizer: the model's step at its last call, and its calls with no reduction.
        self._optimizers = weakref.WeakKeyDictionary[Any, tuple[int, int]]()

    def before_forward(self) -> None:
        step = self._steps()
        is_due = step in _COMPARED_STEPS or step % _COMPARED_STEPS[-1] == 0
        if is_due and step != self._compared_at and not _threads.in_backward():
            self._compared_at = step
            self._start_checksums(step)
        self.poll(has_failed=False)

    def optimizer_stepped(self, optimizer: Any) -> None:
        step = self._steps()
        last, unreduced = self._optimizers.get(optimizer, (0, 0))
        unreduced = unreduced + 1 if step == last and self._has_stepped_model(optimizer) else 0
        self._optimizers[optimizer] = step, unreduced
        if step == 0 and unreduced == _MAX_UNREDUCED_STEPS:
            if self._compared_at < 0:  # the wrapper has never run
                self.report("unreduced", 0, count=unreduced)
            else:  # under no_sync(), the script may reduce the gradients itself
                self._start_checksums(0, kind="unreduced")
        elif step > 0 and unreduced == _UNREDUCED_STEPS_PER_COMPARISON:
            self._start_checksums(step)  # its gradients may just be zeros that are left over
        self.poll(has_failed=False)

    def _has_stepped_model(self, optimizer: Any) -> bool:
        return any(
            id(parameter) in self._reduced and parameter.grad is not None
            for group in optimizer.param_groups
            for parameter in group["params"]
        )

    def _start_checksums(self, step: int, kind: str = "checksums") -> None:
        model = self._model()
        if model is None or self._may_differ():
            return
        named = dict(model.module.named_parameters())
        places = [i for i, name in enumerate(self._names) if self._is_compared(named.get(name))]
        parameters = [named[self._names[i]] for i in places]
        if parameters and not is_capturing(parameters[0].device):
            self.set_group(model.process_group)
            self._checksums.start((kind, step, places), checksums_of(parameters))

    def _is_compared(self, parameter: Any) -> bool:
        """A parameter that the script has unfrozen later is trained, but DDP does not reduce it."""
        return (
            type(parameter) is torch.nn.Parameter
            and (parameter.requires_grad or id(parameter) in self._reduced)
            and parameter.layout == torch.strided
            and not parameter.is_meta
            and parameter.untyped_storage().nbytes() >= parameter.nbytes > 0
        )

    def poll(self, has_failed: bool) -> None:
        for (kind, step, places), values in self._checksums.take():
            checksums = [0] * min(len(self._names), _MAX_CHECKSUMS)
            for place, value in zip(places, values, strict=True):
                at = place % _MAX_CHECKSUMS
                checksums[at] = (3 * checksums[at] + value) % 2**32
            fits = len(self._names) <= _MAX_CHECKSUMS and len(str(self._names)) < _MAX_NAME_BYTES
            names = self._names if self._owes_names and fits else []
            self._owes_names = False
            count = _MAX_UNREDUCED_STEPS if kind == "unreduced" else 0
            self.report(kind, step, checksums=checksums, names=names, count=count)
