"""Stores tables of facts, and finds what a later table has lost."""

import json
from pathlib import Path

RELEASES = Path(__file__).parent / "releases"


def releases():
    return sorted(folder.name for folder in RELEASES.iterdir())


def load(release, name):
    return json.loads((RELEASES / release / f"{name}.json").read_text())


def save(release, name, parts):
    """One subject a line. Subjects without facts are left out."""
    blocks = []
    for part, table in parts.items():
        rows = [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(table.items()) if v]
        blocks.append(f" {json.dumps(part)}: {{\n" + ",\n".join(rows) + "\n }")
    (RELEASES / release).mkdir(parents=True, exist_ok=True)
    (RELEASES / release / f"{name}.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def broken(released, today):
    """A line for each fact that is gone, and for each new requirement of a released subject."""
    found = []
    for subject, facts in released.items():
        if subject.endswith(" requires"):
            continue
        found += [f"{subject} lost {fact}" for fact in facts if fact not in today.get(subject, ())]
        demands = f"{subject} requires"
        known = released.get(demands, ())
        found += [f"{demands} {fact}" for fact in today.get(demands, ()) if fact not in known]
    return found
