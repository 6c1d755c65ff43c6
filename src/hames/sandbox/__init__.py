"""What cells and gates may touch (a `Policy`), and holding a process to it (a `Confinement`).

Linux uses Landlock, and bubblewrap on top in strict mode; macOS uses sandbox-exec.
docs/sandbox.md has the threat model.
"""

from typing import TYPE_CHECKING

from hames.base.imports import on_first_use

if TYPE_CHECKING:
    from hames.sandbox.cache_views import OVERLAY_SCRIPT, CacheViews
    from hames.sandbox.denials import explain_denial, is_attempt, with_explanation
    from hames.sandbox.enforce import available, caveats, confine, report, require_enforceable
    from hames.sandbox.environment import sandbox_environment
    from hames.sandbox.grants import policy_for
    from hames.sandbox.paths import find_program
    from hames.sandbox.policy import Confinement, Policy
    from hames.sandbox.project_stores import trusted_repository
    from hames.sandbox.repository import Repository, find_repository
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "cache_views": ["CacheViews", "OVERLAY_SCRIPT"],
            "denials": ["explain_denial", "is_attempt", "with_explanation"],
            "enforce": ["available", "caveats", "confine", "report", "require_enforceable"],
            "environment": ["sandbox_environment"],
            "grants": ["policy_for"],
            "paths": ["find_program"],
            "policy": ["Confinement", "Policy"],
            "project_stores": ["trusted_repository"],
            "repository": ["Repository", "find_repository"],
        },
    )

__all__ = [
    "OVERLAY_SCRIPT",
    "CacheViews",
    "Confinement",
    "Policy",
    "Repository",
    "available",
    "caveats",
    "confine",
    "explain_denial",
    "find_program",
    "find_repository",
    "is_attempt",
    "policy_for",
    "report",
    "require_enforceable",
    "sandbox_environment",
    "trusted_repository",
    "with_explanation",
]
