"""Finds the steps, and the forward and backward passes, of a job that has no DDP model.

It needs to know nothing of how the model is parallelised:

- Forward begins at the first call of a module that has parameters, with gradients enabled. A global
  forward hook sees that call, and removes itself at once, so the model's other modules run as ever.
- Backward is a call of backward() or autograd.grad(), and ends forward.
- A step ends with the first optimizer to step after that. In a script that has no optimizer, it
  ends when the next forward pass begins.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from typing import Any

import torch

from ddpd import _device, _extension, _forward_watch, _meter, _native_loader, _recorder, _threads
from ddpd._environment import job_hook, job_variables
from ddpd._patching import Function, when_imported, wrap
from ddpd._protocol import LABEL_BYTES, Milestone, StepEvent

# A script that only evaluates must not pay for the hook in every module for ever.
_MAX_IGNORED_CALLS = 2000


class StepTracker:
    def __init__(self) -> None:
        self.has_optimizer = False
        self.has_gradients = False  # from backward(), since the last step
        self.is_hook_applied = False
        self.why_hook_is_unused = "it applies only to DDP, and to the reduce-scatter of FSDP2"
        self.label = ""
        self._is_on = False
        self.has_ddp = False
        self._model = 0
        self._is_scheduled = False  # a pipeline's schedule reports the passes itself
        self._in_forward = False
        self._in_step = False
        self._is_in_training_mode = False  # the module of the open forward pass
        self._trains_in_training_mode = False  # some scripts train a module in eval() mode
        self._has_stepped_in_backward = False
        self._ignored_calls = 0
        self.steps = 0

    def start(self) -> None:
        if not self.has_ddp and not self._is_on:
            self._is_on = True
            _patch_backward()
            _forward_watch.keep_from_dynamo(self._on_compiled_call)
            self.watch_for_forward()

    def yield_to_ddp(self) -> None:
        """From now on, DDP's reductions are the steps."""
        self.has_ddp = True
        self._is_on = self._in_forward = False
        self._set_in_step(False)
        _forward_watch.remove()

    def model_number(self, module: object = None) -> int:
        """Returns the model's number in the meter. The first call names it, after `module`."""
        if not self._model:
            module = getattr(module, "_orig_mod", module)  # under torch.compile
            kind = type(module)
            if hasattr(module, "_get_fsdp_state"):  # FSDP2 has given it a subclass
                kind = kind.__bases__[-1]
            self.label = "model" if module is None else kind.__name__
            label = ctypes.create_string_buffer(LABEL_BYTES)
            self._model = _meter.model_open(self.label.encode(), None, label)
        return self._model

    def begin_forward(self, module: object, device: torch.device | None) -> None:
        if not self._is_on:
            return
        if not self.has_optimizer and not self._is_scheduled and self.has_gradients:
            self._end_step()
        _forward_watch.remove()
        if device is not None:
            _device.use(device)
        _meter.model_note(self.model_number(module), StepEvent.FORWARD_BEGINS)
        self._in_forward = True
        self._is_in_training_mode = False
        self._set_in_step(True)

    def end_forward(self) -> None:
        if self._in_forward:
            self._in_forward = False
            _meter.model_note(self._model, StepEvent.FORWARD_ENDS)

    def run_backward(self, backward: Function, *args: Any, **kwargs: Any) -> Any:
        if not self._is_on:
            return backward(*args, **kwargs)
        _forward_watch.remove()
        _threads.note_training_thread()
        self._trains_in_training_mode = self._in_forward and self._is_in_training_mode
        self.end_forward()
        self._set_in_step(True)
        _meter.model_note(self.model_number(), StepEvent.BACKWARD_BEGINS)
        try:
            return backward(*args, **kwargs)
        finally:
            _meter.model_note(self._model, StepEvent.BACKWARD_ENDS)
            self._ignored_calls = 0
            if self._has_stepped_in_backward:
                self._end_step()
            self.watch_for_forward()

    def run_schedule(self, step: Function, *args: Any, **kwargs: Any) -> Any:
        """Runs a step of a pipeline, which begins by waiting for the stage before."""
        if self._is_on and not self.has_optimizer and self.has_gradients:
            self._end_step()
        _forward_watch.remove()
        self._is_scheduled = True
        self._in_forward = False
        self._set_in_step(True)
        try:
            return step(*args, **kwargs)
        finally:
            self._is_scheduled = False
            self._set_in_step(self._is_on and self.has_gradients)
            self.watch_for_forward()

    def optimizer_begins(self) -> None:
        """Its collectives are a part of the step, even if another optimizer has ended that."""
        if self._is_on:
            _meter.set_in_step(True)

    def optimizer_stepped(self) -> None:
        _meter.set_in_step(self._in_step)
        if _threads.in_backward():
            self._has_stepped_in_backward = True
            return
        if self._is_on and self._in_step:
            self._end_step()
        self.watch_for_forward()

    def begin_loading(self) -> None:
        """Ends an open forward pass. The loader's transforms may be modules, and begin none."""
        if self._is_on and not self._is_scheduled:
            _forward_watch.remove()
            self.end_forward()
            self._set_in_step(self.has_gradients and self.has_optimizer)

    def _on_module(self, module: torch.nn.Module, _inputs: object) -> None:
        if torch.compiler.is_compiling():
            return
        is_evaluation = self._trains_in_training_mode and not module.training
        may_train = torch.is_grad_enabled() and not is_evaluation and _threads.is_training_thread()
        if may_train and (device := _device_of(module)):
            self.begin_forward(module, device)
            self._is_in_training_mode = module.training
            return
        self._ignored_calls += 1
        if self._ignored_calls > _MAX_IGNORED_CALLS:
            _forward_watch.remove()

    def _on_compiled_call(self) -> None:
        if torch.is_grad_enabled() and _threads.is_training_thread():
            self.begin_forward(None, None)

    def sees_backward(self) -> bool:
        is_outermost = not self._is_scheduled and not _threads.in_backward()
        return self._is_on and is_outermost and _threads.is_rank()

    def watch_for_forward(self) -> None:
        is_due = self._is_on and not self._is_scheduled and not self._in_forward
        if is_due and self._ignored_calls <= _MAX_IGNORED_CALLS:
            _forward_watch.add(self._on_module)

    def _set_in_step(self, in_step: bool) -> None:
        if in_step != self._in_step:
            self._in_step = in_step
            _meter.set_in_step(in_step)

    def _end_step(self) -> None:
        self._in_forward = self.has_gradients = self._has_stepped_in_backward = False
        self._set_in_step(False)
        _meter.model_note(self.model_number(), StepEvent.STEP_ENDS)
        _device.report_memory()
        self.steps += 1
        if self.steps == 1:
            _recorder.note_milestone(Milestone.TRAINS_WITHOUT_DDP)
            self._say_what_is_missing()

    def _say_what_is_missing(self) -> None:
        if job_variables().get("LOCAL_RANK", "0") != "0":
            return
        if job_hook() != "allreduce" and not self.is_hook_applied:
            _recorder.warn_once(
                f"hook {job_hook()} does not apply to model {self.label}, which trains as it would "
                f"without it: {self.why_hook_is_unused}"
            )
        if _extension.native() is None:
            _recorder.warn_once(
                "collectives have no metrics of their own, and a stall does not name its "
                f"collective. {_native_loader.advice()}"
            )


tracker = StepTracker()


@functools.cache
def _patch_backward() -> None:
    when_imported("torch.autograd", lambda module: wrap(module, "_engine_run_backward", _timed))


def _timed(run: Function) -> Function:
    def wrapper(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not tracker.sees_backward():
            return run(outputs, *args, **kwargs)
        if kwargs.get("accumulate_grad"):
            tracker.has_gradients = True
        elif any(args[2:3]) or torch._C._len_torch_dispatch_stack() > 0:
            # autograd.grad() is a part of forward with create_graph, or when a compiler traces it.
            return run(outputs, *args, **kwargs)
        if outputs and isinstance(outputs[0], torch.Tensor):
            _device.use(outputs[0].device)
        return tracker.run_backward(run, outputs, *args, **kwargs)

    return wrapper


def _device_of(module: torch.nn.Module) -> torch.device | None:
    """Returns None for a module without parameters. Its class may have redefined parameters()."""
    with contextlib.suppress(Exception):
        for _, parameter in torch.nn.Module.named_parameters(module):
            return parameter.device
    return None
