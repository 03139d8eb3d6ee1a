"""The guard's checks of the models under FSDP2, which it treats as one."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
import torch.distributed as dist

from ddpd import _guard, _threads
from ddpd._finite_check import FiniteCheck
from ddpd._gradient_check import BadGradient, GradientCheck
from ddpd._protocol import Variable
from ddpd._replica_check import ReplicaCheck, is_compared_before
from ddpd._steps import tracker

_finite_check = FiniteCheck()
_replica_checks = weakref.WeakKeyDictionary[dist.ProcessGroup, "ShardReplicaCheck | None"]()


def before_reduction(
    parameters: list[Any], gradients: list[torch.Tensor], replica_group: dist.ProcessGroup | None
) -> None:
    """`parameters` are FSDP2's FSDPParams. Only hybrid sharding has a `replica_group`."""
    if tracker.has_ddp:  # then the steps of these models are not counted
        return
    tracker.model_number()  # gives the tracker a label
    if check := _gradient_check():
        check.run(_check_gradients, check, parameters, gradients)
    if replica_group is not None and (replicas := _replica_check(replica_group)):
        replicas.run(replicas.note_reduction, parameters)


def _name_and_shard(parameter: Any) -> tuple[str, torch.Tensor]:
    return parameter._param_fqn or "a parameter", parameter.sharded_param._local_tensor


@functools.cache
def _gradient_check() -> GradientCheck | None:
    if not _guard.is_on(Variable.NO_FINITE_CHECK):
        return None
    return GradientCheck(tracker.label, None, lambda: tracker.steps, _take_bad_gradients)


def _take_bad_gradients() -> list[BadGradient]:
    return [(step, *_name_and_shard(parameter)) for step, parameter in _finite_check.take()]


def _check_gradients(
    check: GradientCheck, parameters: list[Any], gradients: list[torch.Tensor]
) -> None:
    _finite_check.add(tracker.steps, gradients[::-1], parameters[::-1])
    if not tracker.has_optimizer:
        check.poll(has_failed=False)


def _replica_check(group: dist.ProcessGroup) -> ShardReplicaCheck | None:
    if group not in _replica_checks:
        # The ranks of a group that the script has made by hand may belong to other jobs.
        has_replicas = len(_guard.ranks_of(group)) > 1
        is_on = has_replicas and _guard.is_on(Variable.NO_REPLICA_CHECK)
        _replica_checks[group] = ShardReplicaCheck(tracker.label, group) if is_on else None
    return _replica_checks[group]


class ShardReplicaCheck(ReplicaCheck):
    """Compares the shards that a step has reduced, after that step's first optimizer."""

    def __init__(self, label: str, group: dist.ProcessGroup) -> None:
        super().__init__(label, group)
        self._next_step = 0
        self._reduced = weakref.WeakValueDictionary[int, Any]()

    def note_reduction(self, parameters: list[Any]) -> None:
        if self._next_step != tracker.steps + 1:
            self._next_step = tracker.steps + 1
            self._reduced.clear()
        if self._next_step == 1 or is_compared_before(self._next_step):
            self._reduced.update((id(parameter), parameter) for parameter in parameters)

    def optimizer_stepped(self, optimizer: Any) -> None:
        if self._reduced and not _threads.in_backward():
            shards = [_name_and_shard(parameter) for parameter in self._reduced.values()]
            self._reduced.clear()
            self.start_checksums(self._next_step, shards)
        self.poll(has_failed=False)
