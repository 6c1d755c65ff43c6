"""Write a SmolLM2 model's folder as a GGUF file, in Q8_0, for hames's `local/` provider."""

import argparse
import json
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file

Q8 = gguf.GGMLQuantizationType.Q8_0


def describe(writer: gguf.GGUFWriter, config: dict) -> None:
    for add, key in (
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
    ):
        add(config[key])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    stored = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    special = {each["content"] for each in stored["added_tokens"]}
    tokens = [token for token, _ in sorted(stored["model"]["vocab"].items(), key=lambda x: x[1])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def paired_rows(weight: torch.Tensor, head_size: int) -> torch.Tensor:
    """transformers rotates row i of a head with row i + half; llama.cpp, with the next row."""
    order = torch.arange(head_size).view(2, -1).T.flatten()
    return weight.unflatten(0, (-1, head_size))[:, order].flatten(0, 1)


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_text("utf-8"))
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    describe(writer, config)
    add_vocabulary(writer, folder)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in load_file(folder / "model.safetensors").items():
        name = names.get_name(key.removesuffix(".weight")) + ".weight"
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weight = paired_rows(weight, config["hidden_size"] // config["num_attention_heads"])
        array = weight.float().numpy()
        if array.ndim == 1:
            writer.add_tensor(name, array)
        else:
            writer.add_tensor(name, gguf.quantize(array, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("target", type=Path)
    convert(**vars(parser.parse_args()))
