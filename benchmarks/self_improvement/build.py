"""Write two experiments into a folder: `house` has something to learn, and `nothing` has not."""

import datetime
import json
import random
import shlex
import sys
from pathlib import Path
from shutil import copytree

GOODS = ["mugs", "lamps", "notebooks", "kettles", "chairs", "towels", "clocks", "baskets"]
EACH = 16  # tasks of a kind
REVIEW = '"$HAMES_PYTHON" "$HAMES_CHECKS/review.py"'
EXPERIMENT = """repeats = 1

[baseline]
model = "openai-chat/smol3b"
base_url = "http://127.0.0.1:8080/v1"
context_window = 8192
max_output_tokens = 300
max_turns = 5
cell_timeout = "1m"
temperature = 0.6  # as the model's card advises, and so that retries differ
top_p = 0.95
first_token_timeout = "1h"
stall_timeout = "1h"
max_time = "3h"
"""


def invoice(rng):
    goods, count, price = rng.choice(GOODS), rng.randint(3, 60), rng.randint(11, 90)
    wording = rng.choice(
        [
            f"What is the invoice total for {count} {goods} at {price} euros each?",
            f"A customer orders {count} {goods}, which cost {price} euros apiece. "
            "Give the invoice total.",
            f"Work out our invoice total: {goods}, unit price {price} euros, quantity {count}.",
        ]
    )
    return wording, count * price + 17


def due_date(rng):
    sent = datetime.date(2025, 1, 1) + datetime.timedelta(rng.randrange(700))
    wording = rng.choice(
        [
            f"We sent a bill on {sent}. When is its payment due? Answer as YYYY-MM-DD.",
            f"What is the due date, as YYYY-MM-DD, of our bill dated {sent}?",
            f"Our bill went out on {sent}. Give the day that payment is due, as YYYY-MM-DD.",
        ]
    )
    return wording, sent + datetime.timedelta(45)


def shelf(rng):
    part = rng.randint(100_000, 999_999)
    wording = rng.choice(
        [
            f"What is the shelf number of part {part}?",
            f"Part {part} has arrived in our warehouse. Give its shelf number.",
            f"Find the shelf number for the part numbered {part}.",
        ]
    )
    return wording, 100 + sum(n * int(digit) for n, digit in enumerate(str(part), 1)) % 89


def product(rng):
    a, b, c = (rng.randint(101, 999) for _ in range(3))
    return f"What is {a} times {b}, minus {c}?", a * b - c


def locker(rng):
    """Each answer is drawn at random, so it says nothing about any other."""
    return f"What is the code of locker {rng.randint(100, 999)}?", rng.randint(1000, 9999)


def write(path, kinds):
    rng, rows = random.Random(path.name), []
    for kind in kinds:
        for number in range(EACH):
            prompt, answer = kind(rng)
            row = {"id": f"{kind.__name__}-{number}", "group": kind.__name__, "prompt": prompt}
            command = f"{REVIEW} {kind.__name__} {shlex.quote(prompt)}"
            row |= {"answer": str(answer), "command": command}
            rows.append(json.dumps(row | {"checks": "checks"}))
    path.write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    here, out = Path(__file__).parent, Path(sys.argv[1])
    copytree(here / "checks", out / "checks", dirs_exist_ok=True)
    for name in ("house", "nothing"):
        (out / f"{name}.toml").write_text(f'tasks = "{name}.jsonl"\n{EXPERIMENT}')
    write(out / "house.jsonl", [invoice, due_date, shelf])
    write(out / "nothing.jsonl", [product, locker])
