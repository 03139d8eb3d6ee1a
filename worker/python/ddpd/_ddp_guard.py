"""The guard's checks of a DDP model."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ddpd import _guard, _hooks, _threads
from ddpd._gradient_check import BadGradient, GradientCheck
from ddpd._protocol import Variable
from ddpd._replica_check import ReplicaCheck, is_compared_before

if TYPE_CHECKING:
    from ddpd._model_hook import ModelHook

_MAX_UNREDUCED_STEPS = 3  # a library may make one, to initialize the optimizer's state
_UNREDUCED_STEPS_PER_COMPARISON = 50


def checks_for(model: Any, hook: ModelHook) -> list[_guard.Check]:
    """The checks do not keep the model alive."""
    weak = weakref.proxy(model)

    def steps() -> int:
        return hook.steps(weak.reducer)

    def take_bad_gradients() -> list[BadGradient]:
        bad = hook.take_bad_gradients(weak.reducer)
        if not bad:
            return []
        # Backward reaches the parameters in about the reverse of their order in the model.
        named = reversed(list(weak.module.named_parameters()))
        places = {id(values): (place, name) for place, (name, values) in enumerate(named)}
        unknown = len(places), "a parameter"
        bad.sort(key=lambda one: (one[0], places.get(id(one[1]), unknown)))
        return [(step, places.get(id(values), unknown)[1], values) for step, values in bad]

    has_joined = False

    def may_differ() -> bool:
        nonlocal has_joined  # a rank that has run out of batches misses the optimizer's steps
        has_joined = has_joined or weak._join_config.enable
        return has_joined or _hooks.keeps_gradients_local(weak.reducer)

    checks: list[_guard.Check] = []
    if _guard.is_on(Variable.NO_FINITE_CHECK):
        hook.take_bad_gradients(model.reducer)  # starts the check
        checks.append(
            GradientCheck(hook.label, model.process_group, lambda: steps() - 1, take_bad_gradients)
        )
    if _guard.is_on(Variable.NO_REPLICA_CHECK) and model.process_group.size() > 1:
        checks.append(DdpReplicaCheck(model, hook.label, steps, may_differ))
    return checks


class DdpReplicaCheck(ReplicaCheck):
    """It also reports a model that an optimizer steps with no reduction."""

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
        self._compared_at = -1
        # For each optimizer: the model's step at its last call, and its calls with no reduction.
        self._optimizers = weakref.WeakKeyDictionary[Any, tuple[int, int]]()

    def before_forward(self) -> None:
        step = self._steps()
        if is_compared_before(step) and step != self._compared_at and not _threads.in_backward():
            self._compared_at = step
            self._compare(step)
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
                self._compare(0, "unreduced", count=unreduced)
        elif step > 0 and unreduced == _UNREDUCED_STEPS_PER_COMPARISON:
            self._compare(step)  # its gradients may just be zeros that are left over
        self.poll(has_failed=False)

    def _has_stepped_model(self, optimizer: Any) -> bool:
        return any(
            id(parameter) in self._reduced and parameter.grad is not None
            for group in optimizer.param_groups
            for parameter in group["params"]
        )

    def _compare(self, step: int, kind: str = "checksums", **fields: object) -> None:
        model = self._model()
        if model is None or self._may_differ():
            return
        named = dict(model.module.named_parameters())
        trained = [(name, named[name]) for name in self._names if self._is_trained(named.get(name))]
        self.set_group(model.process_group)
        self.start_checksums(step, trained, kind, **fields)

    def _is_trained(self, parameter: Any) -> bool:
        """A parameter that the script has unfrozen later is trained, but DDP does not reduce it."""
        return parameter is not None and (parameter.requires_grad or id(parameter) in self._reduced)
