"""ddpd.keep_trainer() for Transformers' Trainer. It uses the Trainer's own way to skip batches."""

from __future__ import annotations

import itertools
import pickle
from typing import Any

from ddpd import _keep, _recorder
from ddpd._patching import Function, wrap


class _Progress:
    """The Trainer's state, and that of its callbacks."""

    def __init__(self, trainer: Any) -> None:
        self.is_restored = False
        self._trainer = trainer
        self._history = (0, pickle.dumps([]))  # it is long, so it is pickled only when it has grown

    def state_dict(self) -> dict[str, Any]:
        state = vars(self._trainer.state)
        if len(state["log_history"]) != self._history[0]:
            self._history = len(state["log_history"]), pickle.dumps(state["log_history"])
        callbacks = {name: one.state()["attributes"] for name, one in self._callbacks().items()}
        return {"state": state | {"log_history": self._history[1]}, "callbacks": callbacks}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        trainer, state = self._trainer, saved["state"]
        own = {x: getattr(trainer.state, x) for x in vars(trainer.state) if x.startswith(_OF_RUN)}
        vars(trainer.state).update(state | own, log_history=pickle.loads(state["log_history"]))
        for name, callback in self._callbacks().items():
            vars(callback).update(saved["callbacks"].get(name, {}))
        trainer._globalstep_last_logged = trainer._initial_global_step = state["global_step"]
        self.is_restored = True

    def _callbacks(self) -> dict[str, Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return {type(one).__name__: one for one in callbacks if hasattr(one, "from_state")}


# Fields that follow from this process's rank and arguments.
_OF_RUN = ("is_", "max_steps", "num_train_epochs", "logging_steps", "eval_steps", "save_steps")


class TransformersAdapter:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._progress = _Progress(trainer)
        self._steps: Any = None
        self._steps_per_epoch = 1
        self._start: dict[str, Any] = {}  # arguments that make the Trainer go on from there
        wrap(trainer, "_inner_training_loop", self._around_training)
        wrap(trainer, "_run_epoch", self._around_epoch)
        wrap(trainer, "_maybe_log_save_evaluate", self._after_step)
        wrap(trainer, "_load_rng_state", self._instead_of_loading_random_state)

    def _keep(self) -> None:
        trainer = self._trainer
        objects = {
            "model": trainer.model,
            "optimizer": getattr(trainer.optimizer, "optimizer", trainer.optimizer),
            "schedule": trainer.lr_scheduler,
            "scaler": trainer.accelerator.scaler,
            "trainer": self._progress,
        }
        _keep.keep(**{name: one for name, one in objects.items() if one is not None})
        self._steps = iter(_keep.resume(itertools.count()))
        if not self._progress.is_restored:
            next(self._steps)
            return
        epoch, steps = divmod(trainer.state.global_step, self._steps_per_epoch)
        if (
            abs(epoch + steps / self._steps_per_epoch - trainer.state.epoch) * self._steps_per_epoch
            > 1
        ):
            _recorder.warn_once(
                f"an epoch now has {self._steps_per_epoch} steps, so Trainer goes on in epoch "
                f"{epoch}, and not {int(trainer.state.epoch)}. Set max_steps if the size may change"
            )
        self._start = {
            "resume_from_checkpoint": "ddpd",
            "epochs_trained": epoch,
            "steps_trained_in_current_epoch": steps * trainer.args.gradient_accumulation_steps,
        }
        if trainer.args.ignore_data_skip:
            self._start["steps_trained_in_current_epoch"] = 0

    def _around_training(self, train: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return train(*args, **kwargs)
            finally:
                if self._steps:
                    self._steps.close()

        return wrapper

    def _around_epoch(self, run: Function) -> Function:
        def wrapper(**arguments: Any) -> None:
            if self._steps is None:
                self._steps_per_epoch = arguments["num_update_steps_per_epoch"]
                self._keep()
            arguments |= self._start
            if arguments["epoch"] >= arguments["epochs_trained"]:
                run(**arguments)
                self._end_step()

        return wrapper

    # A step includes the logging and evaluation after it. An epoch's last step ends with the epoch.
    def _after_step(self, log_save_evaluate: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> None:
            log_save_evaluate(*args, **kwargs)
            if self._trainer.state.global_step % self._steps_per_epoch != 0:
                self._end_step()

        return wrapper

    # The Trainer cannot resume after its last step without making another.
    def _end_step(self) -> None:
        if not self._trainer.control.should_training_stop:
            next(self._steps, None)

    def _instead_of_loading_random_state(self, load: Function) -> Function:
        return lambda checkpoint: next(self._steps) if self._start else load(checkpoint)
