"""A made-up language in which each token depends on the one before. $SEED picks the language.

`sample` writes tokens.txt. `loss` scores logits.json, a row of logits for each token.
"""

import json
import math
import os
import random
import sys
from pathlib import Path

SIZE = 16
LENGTH = 20_000


def log_softmax(logits):
    top = max(logits)
    total = top + math.log(sum(math.exp(logit - top) for logit in logits))
    return [logit - total for logit in logits]


def main(command):
    chance = random.Random(os.environ.get("SEED", "0"))
    truth = [log_softmax([chance.gauss(0, 1) for _ in range(SIZE)]) for _ in range(SIZE)]
    if command == "sample":
        weights = [[math.exp(each) for each in row] for row in truth]
        tokens = [0]
        for _ in range(LENGTH):
            tokens += chance.choices(range(SIZE), weights[tokens[-1]])
        Path("tokens.txt").write_text(" ".join(map(str, tokens)))
        return
    model = map(log_softmax, json.loads(Path("logits.json").read_text()))
    rows = zip(truth, model, strict=True)
    print(sum(math.exp(p) * (p - q) for row in rows for p, q in zip(*row, strict=True)) / SIZE)


if __name__ == "__main__":
    main(sys.argv[1])
