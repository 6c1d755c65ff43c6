"""Score solution.py, or else the reply, by ManyIH's own judge, which runs the code."""

import json
import os
import sys
from importlib import import_module
from pathlib import Path

_SECONDS = 5.0  # for each assertion, as in the official evaluator


def main() -> None:
    checks, reward = Path(os.environ.pop("HAMES_CHECKS")), Path(os.environ.pop("HAMES_REWARD"))
    task = json.loads((checks / "task.json").read_bytes())
    reply = Path(os.environ["HAMES_REPLY"]).read_text("utf-8")
    sys.path.insert(0, str(checks / "official"))
    judge = import_module("manyih.coding").judge_response
    reward.write_text("0")
    if os.path.isfile("solution.py"):
        reply = f"```python\n{Path('solution.py').read_text('utf-8')}\n```"
    result = judge(reply, task["test_code"], task["styles"], timeout=_SECONDS)
    print("Tests:", result.get("test_result") or result.get("error"))
    print("Styles:", result.get("each_style_passed"))
    reward.write_text("1" if result["overall_passed"] else "0")


if __name__ == "__main__":
    main()
