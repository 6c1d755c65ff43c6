"""Long aggregation tasks from any labelled table: the labels give the answers, and are left out."""

import random
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from hames.config import UsageError
from hames.lab.tasks.table import column_name, read_rows

_TEXT = ("text", "sentence", "query", "question", "message", "review", "content")
_LABEL = ("label", "category", "class", "intent", "topic", "sentiment")
Item = tuple[str, str]  # a text and its label


def labelled(path: Path, text: str | None, label: str | None) -> list[Item]:
    """Read (text, label) pairs. A text that appears with two labels is left out."""
    texts = [column_name(text)] if text else _TEXT
    labels = [column_name(label)] if label else _LABEL
    wanted = (
        f"a text ({', '.join(texts)}) and a label ({', '.join(labels)}); see --text and --label"
    )

    def is_header(names: Collection[str]) -> bool:
        return any(name in names for name in texts) and any(name in names for name in labels)

    found: dict[str, set[str]] = {}
    for row in read_rows(path, is_header, wanted):
        if not is_header(row.values):
            raise row.error(f"this row lacks {wanted}.")
        words = row.word(next(n for n in texts if n in row.values), needed=True)
        name = row.word(next(n for n in labels if n in row.values), needed=True)
        if set(name) & set(":*[]"):
            raise row.error(f"the label {name!r} holds one of : * [ ], which the scorer cuts at.")
        found.setdefault(words, set()).add(name)
    return [(words, min(names)) for words, names in found.items() if len(names) == 1]


def aggregation_tasks(
    items: Sequence[Item], *, contexts: int, size: int, labels: int, seed: int
) -> Iterator[dict[str, Any]]:
    """Yield tasks in OOLONG-synth's columns, so that its scorer applies.

    Ties are not asked about.
    """
    pools: dict[str, list[str]] = {}
    for text, label in sorted(items):
        pools.setdefault(label, []).append(text)
    if len(pools) < 2 or len(items) < size:
        raise UsageError(
            f"{len(items):,} texts with {len(pools)} labels are too few: it takes two labels, "
            f"and as many texts as --size ({size:,})."
        )
    rng = random.Random(seed)
    for number in range(1, contexts + 1):
        order = rng.sample(sorted(pools), len(pools))
        chosen = list[str]()
        # More labels than asked for, if it takes them to leave room for uneven counts.
        while order and (len(chosen) < labels or sum(len(pools[c]) for c in chosen) < 1.5 * size):
            chosen.append(order.pop())
        weights = {label: rng.uniform(0.2, 1) for label in chosen}
        pool = [(rng.expovariate(weights[c]), text, c) for c in chosen for text in pools[c]]
        drawn = rng.sample(sorted(pool)[:size], size)
        lines = [(rng.randint(1, max(3, size // 20)), text, label) for _, text, label in drawn]
        context = (
            f"{size} messages follow, one to a line. Each has exactly one of these labels, which "
            f"is not shown: {', '.join(sorted(chosen))}.\n\n"
        ) + "\n".join(f"User {user} | {text}" for user, text, _ in lines)
        questions = _questions(lines, chosen, rng)
        for index, (group, kind, question, answer) in enumerate(questions, 1):
            yield {
                "id": f"c{number}-q{index}",
                "public": "",
                "task_group": group,
                "answer_type": f"ANSWER_TYPE.{kind}",
                "question": question,
                "answer": repr([answer]),
                "context_window_text": context,
            }


def _questions(
    lines: Sequence[tuple[int, str, str]], labels: list[str], rng: random.Random
) -> Iterator[tuple[str, str, str, object]]:
    counts = Counter(label for _, _, label in lines)
    (a, b) = rng.sample(labels, 2)
    number = "End with 'Answer: N', where N is a whole number, and nothing after it."
    yield "count", "NUMERIC", f"How many messages have the label {a}? {number}", counts[a]
    if top := _sole_top(counts):
        asked = "Which label is the most common? End with 'Label: X', and nothing after it."
        yield "most common", "LABEL", asked, top
    relation = "more" if counts[a] > counts[b] else "less"
    yield (
        "compare",
        "COMPARISON",
        f"Is the label {a} more common than {b}, less common, or of the same frequency? End with "
        "'Answer: more common', 'Answer: less common' or 'Answer: same frequency', without a stop.",
        "same frequency as" if counts[a] == counts[b] else f"{relation} common than",
    )
    users = Counter(user for user, _, label in lines if label == b)
    if top := _sole_top(users):
        asked = f"Which user has the most messages with the label {b}? {number}"
        yield "by user", "USER", asked, top


def _sole_top(counts: Counter[Any]) -> Any:
    ranked = [*counts.most_common(2), (None, 0), (None, 0)]
    return ranked[0][0] if ranked[0][1] > ranked[1][1] else None
