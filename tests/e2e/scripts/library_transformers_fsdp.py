"""A tiny GPT-2 under Transformers' Trainer with FSDP2, and with accumulation.

Accelerate chooses FSDP only for accelerators, so this tells it to for CPUs. The rest is the usual.
"""

import os
import time

import torch
from accelerate.state import AcceleratorState, DistributedType
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed
from transformers import default_data_collator as default_collate

initialize = AcceleratorState.__init__


def initialize_with_fsdp(state, *args, fsdp_plugin=None, **kwargs):
    initialize(state, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if fsdp_plugin is not None:
        state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, fsdp_plugin


def collate(rows):
    time.sleep(0.05 * int(os.environ["RANK"]))
    return default_collate(rows)


AcceleratorState.__init__ = initialize_with_fsdp
set_seed(0)
sizes = {"vocab_size": 64, "n_positions": 8, "n_embd": 16, "n_layer": 2, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
arguments = TrainingArguments(
    "checkpoints",
    use_cpu=True,
    ddp_backend="gloo",
    fsdp=True,
    fsdp_config={"version": 2, "transformer_layer_cls_to_wrap": ["GPT2Block"]},
    max_steps=20,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    save_strategy="no",
    disable_tqdm=True,
    report_to="none",
)
texts = [{"input_ids": row, "labels": row} for row in torch.randint(64, (320, 8))]
Trainer(model, arguments, data_collator=collate, train_dataset=texts).train()
shards = {name: parameter.to_local() for name, parameter in model.named_parameters()}
torch.save(shards, f"weights-{os.environ['RANK']}.pt")
