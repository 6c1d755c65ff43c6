"""Turn the lines of `hames export --format chat` into tokens, and those into batches."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

IGNORED = -100
Sample = dict[str, list[int]]  # input_ids, and labels: the same where the model spoke, else IGNORED


def read_lines(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if row["purpose"] == "turn"]


def prompt_of(messages: list[dict[str, Any]], tokenizer: PreTrainedTokenizerBase) -> list[int]:
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def sample_of(row: dict[str, Any], tokenizer: PreTrainedTokenizerBase) -> Sample:
    """Label each reply in `said`, with the token that ends it: the server stops at that one.

    A reply is tokenized apart from its prompt, as the model will have to write it.
    """
    ids: list[int] = []
    labels: list[int] = []
    for index in row["said"]:
        prompt = prompt_of(row["messages"][:index], tokenizer)
        if prompt[: len(ids)] != ids:
            raise ValueError(f"In session {row['session']}, a reply changes once it is history.")
        said = tokenizer.encode(row["messages"][index]["content"], add_special_tokens=False)
        said.append(tokenizer.eos_token_id)
        labels += [IGNORED] * (len(prompt) - len(ids)) + said
        ids = prompt + said
    return {"input_ids": ids, "labels": labels}


def shared_start(samples: list[Sample]) -> dict[str, torch.Tensor]:
    """Lay a batch out as one row, which has the start that its samples share only once.

    That start is the system prompt, about half of each sample. Every token keeps its position, and
    sees only the start and its own sample, so the loss is that of the separate samples.
    """
    start = 0
    while len({each["input_ids"][start] for each in samples}) == 1 and all(
        each["labels"][start + 1] == IGNORED for each in samples
    ):  # a token that predicts a label is not shared
        start += 1
    ids, positions = samples[0]["input_ids"][:start], list(range(start))
    targets, owners = [IGNORED] * start, [0] * start
    for owner, each in enumerate(samples, 1):
        own = each["input_ids"][start:-1]
        ids += own
        positions += range(start, start + len(own))
        targets += each["labels"][start + 1 :]
        owners += [owner] * len(own)
    owner_of = torch.tensor(owners)
    sees = ((owner_of[:, None] == owner_of) | (owner_of == 0)).tril()
    return {
        "input_ids": torch.tensor([ids]),
        "position_ids": torch.tensor([positions]),
        "attention_mask": sees[None, None],
        "targets": torch.tensor(targets),
    }


def loss_of(model: torch.nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The mean over the labelled tokens. Only those get logits."""
    inputs = dict(batch)
    targets = inputs.pop("targets")
    (kept,) = torch.where(targets != IGNORED)
    logits = model(**inputs, logits_to_keep=kept, use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits.float(), targets[kept])
