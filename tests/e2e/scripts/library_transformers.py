"""A tiny GPT-2 under Transformers' Trainer, with accumulation, evaluation and checkpoints."""

from pathlib import Path

import torch
from library_common import die_if_told, keep_if_asked, save_weights, slow_down_or_pause
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


class Progress(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        print(f"starting at step {state.global_step}")

    def on_step_begin(self, args, state, control, **kwargs):
        die_if_told(state.global_step)
        slow_down_or_pause()

    def on_prediction_step(self, args, state, control, **kwargs):
        die_if_told(f"evaluating-{state.global_step}")

    def on_save(self, args, state, control, **kwargs):
        print("saved a checkpoint")


def texts(count):
    return [{"input_ids": row, "labels": row} for row in torch.randint(64, (count, 8))]


set_seed(0)
sizes = {"vocab_size": 64, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
arguments = TrainingArguments(
    "checkpoints",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=200,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=50,
    save_steps=10,
    save_total_limit=2,
    disable_tqdm=True,
    report_to="none",
)
trainer = Trainer(
    model, arguments, train_dataset=texts(256), eval_dataset=texts(16), callbacks=[Progress()]
)
last = get_last_checkpoint("checkpoints") if Path("checkpoints").is_dir() else None
trainer.train(resume_from_checkpoint=None if keep_if_asked(trainer) else last)
save_weights(model)
