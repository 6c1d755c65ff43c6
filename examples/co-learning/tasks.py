"""Write the task sets, and say how far the held-out wordings are from the training ones.

Every expected answer is computed here, without the teacher's cell.
"""

import argparse
import difflib
import itertools
import json
import math
import random
import re
import statistics
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

QUESTIONS = tomllib.loads(Path(__file__).with_name("questions.toml").read_text("utf-8"))
NAMES = QUESTIONS.pop("names")
UNSEEN = "text"
PER_QUESTION = 32  # training tasks
SAME_CODE = (
    '"$HAMES_PYTHON" -I -c \'import ast, os, sys; '
    'a, b = open(sys.argv[1]).read(), os.environ["HAMES_EXPECTED"]; '
    "assert ast.dump(ast.parse(a)) == ast.dump(ast.parse(b))' "
)
OPERATORS = {"+": ("add", "sum"), "-": ("subtract", "difference"), "*": ("multiply", "product")}

Row = dict[str, Any]
Names = dict[str, list[str]]
Drawn = tuple[dict[str, Any], Row]  # the slots of a wording, and the task's other columns


def numbers(question: str, rng: random.Random, names: Names) -> Drawn:
    a, b = (rng.randint(12, 10 ** rng.randint(3, 5)) for _ in range(2))
    if question == "product":
        return {"a": a, "b": b}, {"answer": a * b}
    if question == "power":
        b, m = rng.randint(11, 999), rng.randint(101, 9999)
        return {"a": a, "b": b, "m": m}, {"answer": a**b % m}
    if question == "divisor":
        factor = rng.randint(13, 97)
        return {"a": a * factor, "b": b * factor}, {"answer": factor * math.gcd(a, b)}
    k, n = rng.randint(3, 40), rng.randint(200, 9999)
    return {"k": k, "n": n}, {"answer": sum(each for each in range(n) if each % k == 0)}


def table(question: str, rng: random.Random, names: Names) -> Drawn:
    file, label = f"{rng.choice(names['files'])}.csv", rng.choice(names["labels"])
    columns, values = rng.sample(names["columns"], 2), rng.sample(names["values"], 3)
    rows = [
        {label: rng.choice(values)} | {column: rng.randint(1, 999) for column in columns}
        for _ in range(rng.randint(60, 120))
    ]
    column, value, n = rng.choice(columns), rng.choice(values), rng.randint(100, 800)
    chosen = [row[column] for row in rows if row[label] == value]
    answer = {
        "total": sum(row[column] for row in rows),
        "mean": round(statistics.mean(chosen), 4),
        "above": sum(row[column] > n for row in rows),
        "largest": max(chosen),
    }[question]
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    content = "".join(",".join(map(str, line)) + "\n" for line in lines)
    slots = {"file": file, "column": column, "label": label, "value": value, "n": n}
    return slots, {"answer": answer, "tolerance": 0.01, "files": {file: content}}


def log(question: str, rng: random.Random, names: Names) -> Drawn:
    file = f"{rng.choice(names['files'])}.log"
    levels, services = rng.sample(names["levels"], 3), rng.sample(names["services"], 3)
    rows = [
        (rng.choice(levels), rng.choice(services), rng.randint(1, 9999))
        for _ in range(rng.randint(300, 500))
    ]
    level, service = rng.choice(levels), rng.choice(services)
    word = rng.choice([level, service])
    chosen = [row[2] for row in rows if word in row]
    answer = {
        "count": len(chosen),
        "both": sum(row[:2] == (level, service) for row in rows),
        "total": sum(chosen),
        "largest": max(chosen),
    }[question]
    content = "".join(" ".join(map(str, row)) + "\n" for row in rows)
    slots = {"file": file, "word": word, "level": level, "service": service}
    return slots, {"answer": answer, "files": {file: content}}


def edit(question: str, rng: random.Random, names: Names) -> Drawn:
    """The whole file must come out as expected, but for its layout."""
    slots: dict[str, Any] = {"file": f"{rng.choice(names['modules'])}.py"}
    if question in ("number", "text"):
        name, other = rng.sample(names["constants" if question == "number" else "texts"], 2)
        pool = range(2, 10 ** rng.randint(2, 4)) if question == "number" else names["values"]
        old, new, kept = rng.sample(pool, 3)
        parts = [f"{name} = @\n", f"{other} = {json.dumps(kept)}\n"]
        before, after = json.dumps(old), json.dumps(new)
    else:
        name, other, new = rng.sample(names["functions"], 3)
        x, y, z = rng.sample(names["arguments"], 3)
        sign, right = rng.sample(list(OPERATORS), 2)
        parts = [f"def {other}({z}):\n    return {z} / {rng.randint(2, 9)}\n"]
        if question == "rename":
            old = name
            parts.append(f"def @({x}, {y}):\n    return {x} {sign} {y}\n")
        else:
            old, new = sign, right
            parts.append(f"def {name}({x}, {y}):\n    return {x} @ {y}\n")
            slots |= {"x": x, "y": y, "verb": OPERATORS[new][0], "noun": OPERATORS[new][1]}
        before, after = old, new
    source = "".join(rng.sample(parts, 2))
    return slots | {"name": name, "old": old, "new": new}, {
        "answer": source.replace("@", after),
        "files": {slots["file"]: source.replace("@", before)},
        "grader": "command",
        "command": SAME_CODE + slots["file"],
    }


def text(question: str, rng: random.Random, names: Names) -> Drawn:
    words = rng.sample(names["phrase"], rng.randint(9, 16))
    phrase, letter = " ".join(words), rng.choice("enrt")
    answer = {
        "letter": phrase.count(letter),
        "length": len(phrase),
        "words": len(words),
        "longest": max(map(len, words)),
    }[question]
    return {"phrase": phrase, "letter": letter}, {"answer": answer}


KINDS = {kind.__name__: kind for kind in (numbers, table, log, edit, text)}


def draw(split: str, taken: set[str], per_question: int | None = None) -> Iterator[Row]:
    """Yield a set's tasks: by default one for each wording. No prompt is used twice."""
    names = {key: words.split() for key, words in NAMES[split].items()}
    for kind, questions in QUESTIONS.items():
        for question, stated in questions.items():
            wordings, cluster = stated.get(split, []), f"{kind}-{question}"
            rng = random.Random(f"{split} {cluster}")
            turns = itertools.islice(itertools.cycle(wordings), per_question or len(wordings))
            for number, wording in enumerate(turns):
                prompt = None
                while prompt is None or prompt in taken:
                    slots, columns = KINDS[kind](question, rng, names)
                    prompt = wording.format(**slots)
                taken.add(prompt)
                yield {
                    "id": f"{split}-{cluster}-{number}",
                    "group": kind,
                    "cluster": cluster,  # its tasks need the same code, so they fail together
                    "prompt": prompt,
                    "grader": "numeric",
                    **columns,
                    "answer": str(columns["answer"]),
                    "teacher_cell": stated.get("cell", "").format(**slots),  # the lab ignores it
                }


def task_sets(per_question: int = PER_QUESTION) -> dict[str, list[Row]]:
    taken: set[str] = set()
    held_out = list(draw("held_out", taken))  # first, so that no other set can change it
    return {
        "same-kinds": [row for row in held_out if row["group"] != UNSEEN],
        "unseen-kind": [row for row in held_out if row["group"] == UNSEEN],
        "dev": list(draw("dev", taken)),
        "train": list(draw("train", taken, per_question)),
    }


def write(path: Path, rows: list[Row]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


def likenesses() -> list[float]:
    """For each held-out wording of a trained kind, the share of words in step with the nearest
    training wording. A slot counts as a word."""

    def wordings(split: str) -> Iterator[list[str]]:
        for kind in QUESTIONS.keys() - {UNSEEN}:
            for stated in QUESTIONS[kind].values():
                yield from (re.findall(r"\{?\w+", each.lower()) for each in stated[split])

    trained = list(wordings("train"))
    return [
        max(difflib.SequenceMatcher(None, words, other).ratio() for other in trained)
        for words in wordings("held_out")
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in task_sets().items():
        write(folder / f"{name}.jsonl", rows)
        print(f"{name}.jsonl: {len(rows)} tasks")
    found = likenesses()
    print(f"Likeness of wordings: median {statistics.median(found):.2f}, at most {max(found):.2f}")
