"""Save a tiny random model with the student's tokenizer, in the folder that is named.

Then print how far a batch with a shared start is from separate samples, in loss and gradients.
It runs in the training environment, with examples/co-learning on its path.
"""

import json
import sys
from pathlib import Path

import run
import samples
import torch
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

folder, data = map(Path, sys.argv[1:])
tokenizer = PreTrainedTokenizerFast.from_pretrained(run.download())
torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
config = LlamaConfig(
    vocab_size=len(tokenizer), **sizes, num_attention_heads=2, tie_word_embeddings=True
)
config.initializer_range = 0.5  # so that what a token attends to matters
model = LlamaForCausalLM(config)
model.save_pretrained(folder)
tokenizer.save_pretrained(folder)


def with_gradients(loss):
    found = torch.autograd.grad(loss, list(model.parameters()))
    return torch.cat([loss.detach()[None], *(each.flatten() for each in found)])


def distance(batch):
    def padded(key, filler):
        rows = [torch.tensor(each[key]) for each in batch]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=filler)

    apart = model(padded("input_ids", 0), labels=padded("labels", samples.IGNORED)).loss
    shared = samples.loss_of(model, samples.shared_start(batch))
    return (with_gradients(apart) - with_gradients(shared)).abs().max().item()


found = [samples.sample_of(row, tokenizer) for row in samples.read_lines(data)]
labelled = tokenizer.decode([label for label in found[0]["labels"] if label != samples.IGNORED])
batches = (found, found[:1], found[:1] * 2)
print(json.dumps({"distances": list(map(distance, batches)), "labelled": labelled}))
