"""What cells and gates may touch (a `Policy`), and holding a process to it (a `Confinement`).

Linux uses Landlock, and bubblewrap on top in strict mode; macOS uses sandbox-exec.
docs/sandbox.md has the threat model.
"""

from hames.sandbox.denials import explain_denial, is_attempt
from hames.sandbox.enforce import available, caveats, confine, report
from hames.sandbox.environment import sandbox_environment
from hames.sandbox.grants import policy_for
from hames.sandbox.paths import find_program
from hames.sandbox.policy import Confinement, Policy
from hames.sandbox.repository import Repository, find_repository

__all__ = [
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
    "sandbox_environment",
]
