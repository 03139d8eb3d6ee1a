"""Sets up the guard's checks of a DDP model."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from ddpd import _guard, _hooks
from ddpd._gradient_check import BadGradient, GradientCheck
from ddpd._protocol import Variable
from ddpd._replica_check import ReplicaCheck

if TYPE_CHECKING:
    from ddpd._model_hook import ModelHook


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
        checks.append(ReplicaCheck(model, hook.label, steps, may_differ))
    return checks
