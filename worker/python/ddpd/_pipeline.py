"""Patches torch's pipeline schedules, to report each microbatch's passes and the rank's stage."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from ddpd import _recorder
from ddpd._patching import Function, when_imported, wrap
from ddpd._protocol import Family
from ddpd._steps import tracker


def patch() -> None:
    when_imported("torch.distributed.pipelining.stage", _patch_stage)
    when_imported("torch.distributed.pipelining.schedules", _patch_schedules)


def _patch_stage(module: ModuleType) -> None:
    wrap(module._PipelineStageBase, "forward_one_chunk", _forward)
    wrap(module._PipelineStageBase, "backward_one_chunk", _backward)
    wrap(module._PipelineStageBase, "backward_weight_one_chunk", _backward)


def _patch_schedules(module: ModuleType) -> None:
    wrap(module.PipelineScheduleSingle, "step", _step)
    wrap(module.PipelineScheduleMulti, "step", _step)


def _step(step: Function) -> Function:
    def wrapper(schedule: Any, /, *args: Any, **kwargs: Any) -> Any:
        stages = getattr(schedule, "_stages", None) or [schedule._stage]
        _recorder.set_gauge(Family.PIPELINE_STAGE, min(stage.stage_index for stage in stages))
        return tracker.run_schedule(step, schedule, *args, **kwargs)

    return wrapper


def _forward(forward: Function) -> Function:
    def wrapper(stage: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not stage.has_backward or not torch.is_grad_enabled():
            return forward(stage, *args, **kwargs)
        tracker.begin_forward(stage.submod, torch.device(stage.device))
        output = forward(stage, *args, **kwargs)
        tracker.end_forward()
        return output

    return wrapper


def _backward(backward: Function) -> Function:
    def wrapper(stage: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not stage.has_backward:
            return backward(stage, *args, **kwargs)
        tracker.has_gradients = True
        return tracker.run_backward(backward, stage, *args, **kwargs)

    return wrapper
