"""LongCoT, from a checkout of LongHorizonReasoning/longcot, whose own code scores it."""

import re
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

from hames.config import UsageError
from hames.lab.benchmarks.source import Source, graded_by, installed_data, official_code, rows_under
from hames.lab.tasks import File, Task
from hames.lab.tasks.readers import Item
from hames.lab.tasks.table import Row

_LIBRARIES = ("rdkit", "chess", "sympy")


def read(source: Source) -> Iterator[Item]:
    data = source.find("src/data")
    official = official_code(data.parent, "longcot")
    _require_libraries(b"\n".join(file.data for file in official.values()))
    yield from installed_data("longcot")
    for path in sorted(data.glob("*/*.json")):
        if source.wants({"domain": path.parent.name, "difficulty": path.stem}):
            yield from source.tasks(rows_under(path, "questions"), partial(_task, official))


def _task(official: dict[str, File], row: Row) -> Task:
    domain, difficulty = row.path.parent.name, row.path.stem
    id, prompt = row.word("question_id", needed=True), row.text("prompt", needed=True)
    question = {"question_id": id, "domain": domain, "difficulty": difficulty, "prompt": prompt}
    question |= {key: row.values.get(key) for key in ("problem", "answer")}  # type: ignore[misc]
    task = Task(
        id=f"longcot/{domain}/{difficulty}/{id}",
        prompt=prompt,
        checks=official,
        group=domain,
        public="LongCoT-Mini" if difficulty == "easy" else "LongCoT",
    )
    return graded_by("longcot", question, task)


def _require_libraries(code: bytes) -> None:
    used = (name for name in _LIBRARIES if re.search(rf"(import|from) {name}\b".encode(), code))
    if missing := " ".join(name for name in used if not find_spec(name)):
        raise UsageError(f"LongCoT's scorer needs more beside hames: pip install {missing}")
