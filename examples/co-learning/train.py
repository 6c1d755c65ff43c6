"""Fine-tune a model on exported trajectories with TRL. After a kill, it goes on."""

import argparse
import json
import os
import shutil
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer, unless this comes first

import samples
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, TrainerCallback
from trl import SFTConfig, SFTTrainer

WHOLE = "whole"  # the file that marks a checkpoint which no kill cut short


class SharedStartTrainer(SFTTrainer):
    def compute_loss(self, model: torch.nn.Module, inputs: Any, *_: Any, **__: Any) -> torch.Tensor:
        return samples.loss_of(model, inputs)


class KeepLastCheckpoint(TrainerCallback):
    def on_save(self, args: SFTConfig, state: Any, *_: Any, **__: Any) -> None:
        latest = Path(args.output_dir, f"checkpoint-{state.global_step}")
        (latest / WHOLE).touch()
        for older in set(latest.parent.glob("checkpoint-*")) - {latest}:
            shutil.rmtree(older)


def last_checkpoint(folder: Path) -> str | None:
    found = [str(mark.parent) for mark in folder.glob(f"checkpoint-*/{WHOLE}")]
    return max(found, key=lambda path: int(path.rpartition("-")[2]), default=None)


def has_bfloat16() -> bool:
    """Whether the CPU computes in it. Emulated, it is far slower than float32."""
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def train(base: Path, data: Path, output: Path, steps: int, batch: int, save_every: int) -> None:
    # AutoTokenizer drops the rule that splits digits off, which the model and llama.cpp have.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(base)
    dataset = [samples.sample_of(row, tokenizer) for row in samples.read_lines(data)]
    # The weights stay in float32, since bfloat16 would round small updates away.
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model.get_input_embeddings().requires_grad_(False)
    checkpoints = output.with_name("checkpoints")
    config = SFTConfig(
        output_dir=str(checkpoints),
        num_train_epochs=1,
        max_steps=steps,
        per_device_train_batch_size=batch,
        learning_rate=2e-4,
        warmup_steps=5,
        seed=0,
        use_cpu=True,
        bf16=has_bfloat16(),
        activation_checkpointing=False,
        dataset_kwargs={"skip_prepare_dataset": True},
        save_steps=save_every,
        logging_steps=8,
        logging_first_step=True,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = SharedStartTrainer(
        model,
        config,
        data_collator=samples.shared_start,
        train_dataset=Dataset.from_list(dataset),
        processing_class=tokenizer,
        callbacks=[KeepLastCheckpoint()],
    )
    if checkpoint := last_checkpoint(checkpoints):
        print(f"Resuming from {checkpoint}", flush=True)
    trainer.train(resume_from_checkpoint=checkpoint)
    model.save_pretrained(output)
    tokenizer.save_pretrained(output)
    labels = [label for each in dataset for label in each["labels"]]
    record = {
        "version": 1,
        "samples": len(dataset),
        "tokens": len(labels),
        "labelled_tokens": sum(label != samples.IGNORED for label in labels),
        "steps": trainer.state.global_step,
        "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
    }
    (output / "training.json").write_text(json.dumps(record) + "\n")
    shutil.rmtree(checkpoints)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", type=Path, help="the model's folder")
    parser.add_argument("data", type=Path, help="from hames export --format chat --merge")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=-1, help="default: one pass over the data")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--save-every", type=int, default=32, metavar="STEPS")
    train(**vars(parser.parse_args()))
