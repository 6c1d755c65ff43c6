"""One subset of OBLIQ-Bench: rank a corpus for a query, scored by nDCG@10."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hames.config import UsageError
from hames.lab.benchmarks.ranking import ndcg
from hames.lab.benchmarks.source import Source, read_json, rows_in
from hames.lab.tasks import Task
from hames.lab.tasks.table import Row

_CUT = 10
_RELEVANT = {
    "math": "problems whose solutions rest on the same idea as the solution of this problem",
    "writing": "texts by the same author as this text",
}


def read(source: Source) -> Iterator[Task]:
    subset = source.option("subset", source.path.name)
    queries = source.find("queries+qrels/queries.jsonl", "queries.jsonl")
    pooled = source.option("judgments", "gold", ("gold", "pooled")) == "pooled"
    judged = _judgments(source.find(str(queries.with_name(f"qrels{'_pool' * pooled}.tsv"))))
    exclusions = queries.with_name("per_query_excluded_ids.json")
    excluded = read_json(exclusions) if exclusions.exists() else {}
    corpus = "\n".join(map(_document, rows_in(source.find("corpus/corpus.jsonl", "corpus.jsonl"))))
    wanted = _RELEVANT.get(subset, "documents that this query describes")

    def task(row: Row) -> Task:
        id = row.word("_id", needed=True)
        ignored = [str(each) for each in excluded.get(id) or ()]
        parts = (
            f"The attached corpus has one JSON object a line. Find the {wanted}:",
            row.text("text", needed=True).strip(),
            f"These documents do not count: {json.dumps(ignored)}" if ignored else "",
            f"End your reply with the ids of the best {_CUT}, best first, as a JSON array.",
        )
        return Task(
            id=f"obliq/{subset}/{id}",
            prompt="\n\n".join(filter(None, parts)),
            answer=json.dumps(judged[id], ensure_ascii=False),
            grader="obliq",
            options={"excluded": ignored},
            context=corpus,  # and no cluster: in retrieval the queries are the sample
            public=f"OBLIQ {subset}",
        )

    return source.tasks((row for row in rows_in(queries) if row.word("_id") in judged), task)


def score(task: Task, reply: str) -> float:
    excluded = set(task.options["excluded"])
    ranked = [id for id in dict.fromkeys(_last_array(reply)) if id not in excluded]
    return ndcg(ranked, json.loads(task.answer), _CUT)


def _last_array(reply: str) -> list[str]:
    for found in reversed(re.findall(r'\[(?:"[^"\n]*"|[\d\s,])+\]', reply)):
        with suppress(ValueError):
            return [str(id) for id in json.loads(found)]
    return []


def _document(row: Row) -> str:
    fields = {"id": row.word("_id", needed=True), "text": row.text("text")}
    return json.dumps(fields, ensure_ascii=False)


def _judgments(path: Path) -> dict[str, dict[str, float]]:
    """Read the gains by query and document, from a table with a header."""
    judged: dict[str, dict[str, float]] = {}
    for number, line in enumerate(path.read_text("utf-8").splitlines()[1:], 2):
        if not line.strip():
            continue
        try:
            query, *_, document, gain = line.split("\t")
            judged.setdefault(query, {})[document] = float(gain)
        except ValueError:
            raise UsageError(
                f"{path}, line {number}: a row is a query, a document and a number, between tabs."
            ) from None
    return judged
