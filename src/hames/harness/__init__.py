"""What agents learn: entries, the ledgers of their changes, review, the refiner, skills and MCP.

Nothing here needs a live tree. `Harness(home, cwd)` reads and changes what a folder can see;
`features.learning` joins it to running sessions.
"""

from typing import TYPE_CHECKING

from hames.base.imports import on_first_use

if TYPE_CHECKING:
    from hames.harness.changes import Change, Edit, Evidence, Status, with_edits
    from hames.harness.checking import check_alone, check_skill
    from hames.harness.entries import KINDS, SWITCHES, Entry, Kind, Scope, kind_of, version_of
    from hames.harness.refiner import Refinement, refine
    from hames.harness.review import Conflict, Harness, Quarantined, person
    from hames.harness.skills import Skill, visible_skills
    from hames.harness.store import install
    from hames.harness.trajectory import Trajectory
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "changes": ["Change", "Edit", "Evidence", "Status", "with_edits"],
            "checking": ["check_alone", "check_skill"],
            "entries": ["Entry", "KINDS", "Kind", "SWITCHES", "Scope", "kind_of", "version_of"],
            "refiner": ["Refinement", "refine"],
            "review": ["Conflict", "Harness", "Quarantined", "person"],
            "skills": ["Skill", "visible_skills"],
            "store": ["install"],
            "trajectory": ["Trajectory"],
        },
    )

__all__ = [
    "KINDS",
    "SWITCHES",
    "Change",
    "Conflict",
    "Edit",
    "Entry",
    "Evidence",
    "Harness",
    "Kind",
    "Quarantined",
    "Refinement",
    "Scope",
    "Skill",
    "Status",
    "Trajectory",
    "check_alone",
    "check_skill",
    "install",
    "kind_of",
    "person",
    "refine",
    "version_of",
    "visible_skills",
    "with_edits",
]
