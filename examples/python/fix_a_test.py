"""Have an agent mend a small project. The run is done only when the gate passes.

Like every example here, it uses your default model: see `hames models`.
"""

import asyncio
import tempfile
from pathlib import Path

import hames


async def main(project: Path) -> None:
    (project / "total.py").write_text("def total(prices):\n    return sum(prices[1:])\n")
    (project / "test_total.py").write_text("from total import total\nassert total([2, 3]) == 5\n")
    result = await hames.run(
        "test_total.py fails. Fix the code.",
        cwd=project,
        gates=["python3 -B test_total.py"],
        protect=["test_*.py"],
        max_turns=20,
    )
    print(f"{result.status}; the gate passed: {result.gates_passed}; {result.usage.tokens} tokens")
    print((project / "total.py").read_text())


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(Path(folder)))
