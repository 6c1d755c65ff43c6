"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def commands(page, program=""):
    """The lines of its shell examples; with `program`, only those that start it."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines = [line.partition("  # ")[0].strip() for line in lines]
    return [line for line in lines if line and re.search(rf"(^|\| ){program}\b", line)]
