"""Stochastic gradient descent, one token at a time."""

import json
import math
from itertools import pairwise
from pathlib import Path

from language import SIZE, log_softmax

tokens = [int(word) for word in Path("tokens.txt").read_text().split()]
logits = [[0.0] * SIZE for _ in range(SIZE)]
for rate in (0.1, 0.02):
    for token, following in pairwise(tokens):
        row = logits[token]
        for index, log_chance in enumerate(log_softmax(row)):
            row[index] -= rate * (math.exp(log_chance) - (index == following))
Path("logits.json").write_text(json.dumps(logits))
