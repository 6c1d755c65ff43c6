"""Check that llama.cpp gives a model the very tokens that it was trained on.

Each exported conversation goes through the server's own chat template and tokenizer.
"""

import argparse
import json
import sys
import urllib.request
from pathlib import Path
from typing import Any

import samples
import xllamacpp
from transformers import PreTrainedTokenizerFast


def check(folder: Path, gguf: Path, data: Path) -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    params = xllamacpp.CommonParams()
    params.model.path, params.hostnames = str(gguf), ["127.0.0.1"]
    params.n_ctx, params.ui, params.verbosity = 512, False, 1
    server = xllamacpp.Server(params)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path: str, **body: Any) -> Any:
        data = json.dumps(body).encode() if body else None
        with opener.open(f"{server.listening_address}/{path}", data) as answer:
            return json.load(answer)

    if (stop := ask("props")["eos_token"]) != tokenizer.eos_token:
        sys.exit(f"The server stops at {stop}, but replies end in {tokenizer.eos_token}.")
    prompts = 0
    for row in samples.read_lines(data):
        for index in row["said"]:
            messages = row["messages"][:index]
            text = ask("apply-template", messages=messages)["prompt"]
            served = ask("tokenize", content=text, add_special=True)["tokens"]
            if served != (trained := samples.prompt_of(messages, tokenizer)):
                sys.exit(
                    f"In session {row['session']}, training and serving differ.\n"
                    f"Trained: {tokenizer.convert_ids_to_tokens(trained)}\n"
                    f"Served: {tokenizer.convert_ids_to_tokens(served)}"
                )
            prompts += 1
    print(f"All {prompts:,} prompts are served as they were trained.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model that was trained")
    parser.add_argument("gguf", type=Path)
    parser.add_argument("data", type=Path)
    check(**vars(parser.parse_args()))
