"""Score a reply by ManyIH's own evaluator: 1 if it meets every constraint that applies.

The evaluator's model is replaced by one that has only the lab's judge's answers so far. What it
lacks goes to `questions.json`, and the lab runs this again with the answers.
"""

import json
import os
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any


class _Judge:
    def __init__(self, answers: dict[str, str]) -> None:
        self.answers = answers
        self.questions: list[str] = []

    def generate(self, prompt: str, **_: object) -> str:
        if prompt not in self.answers:
            self.questions.append(prompt)
        return self.answers.get(prompt, "")  # without an answer, it drops the constraint


def main() -> None:
    checks, reward = Path(os.environ["HAMES_CHECKS"]), Path(os.environ["HAMES_REWARD"])
    constraints = json.loads((checks / "task.json").read_bytes())
    judge = _Judge(json.loads((checks / "answers.json").read_bytes()))
    reply = Path(os.environ["HAMES_REPLY"]).read_text("utf-8").strip()
    stand_ins: dict[str, Any] = {
        "tqdm": SimpleNamespace(tqdm=None),
        "manyih.instruction_following.model_adapter": SimpleNamespace(
            create_model=lambda *_, **__: judge
        ),
    }
    sys.modules.update(stand_ins)
    sys.path.insert(0, str(checks / "official"))
    evaluate = import_module("manyih.instruction_following.evaluator")._evaluate_single
    if not reply:
        reward.write_text("0")
        return
    entry = evaluate(({"constraints": constraints, "output": {"content": reply}}, "", None, None))
    scores = [each.get("score") for each in entry["constraints"]]
    decided = [score for score in scores if score is not None]
    print(f"It met {sum(map(bool, decided))} of the {len(decided)} constraints that apply.")
    for each, score in zip(entry["constraints"], scores, strict=True):
        if score is not None and not score:
            print("Not met:", each.get("desc"))
    reward.with_name("questions.json").write_text(json.dumps(judge.questions))
    reward.write_text("1" if decided and all(decided) else "0")


if __name__ == "__main__":
    main()
