"""Score a reply by LongCoT's own verifier, which evaluates parts of it as Python."""

import json
import os
import sys
from importlib import import_module
from pathlib import Path


def main() -> None:
    checks, reward = Path(os.environ.pop("HAMES_CHECKS")), Path(os.environ.pop("HAMES_REWARD"))
    sys.path.insert(0, str(checks / "official"))
    longcot = import_module("longcot")
    question = longcot.Question(**json.loads((checks / "task.json").read_bytes()))
    # By default it sends doubtful replies to Gemini.
    options = longcot.VerifyOptions(
        math=longcot.MathVerifyOptions(enable_fallback=False),
        chemistry=longcot.ChemistryVerifyOptions(enable_fallback=False),
    )
    reply = Path(os.environ["HAMES_REPLY"]).read_text("utf-8")
    reward.write_text("0")  # officially too, a reply on which the verifier raises is wrong
    try:
        right = longcot.verify(question, reply, options)
    except ImportError:
        reward.unlink()
        raise
    print("Expected:", str(question.answer)[:1000] if question.answer else "a valid solution")
    reward.write_text("1" if right else "0")


if __name__ == "__main__":
    main()
