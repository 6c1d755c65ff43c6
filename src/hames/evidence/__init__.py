"""Evidence that a gate which passed has run the protected tests. It knows nothing of sessions.

The gate is run again in private `views` of the workspace (`runs`, `probes`). A `witness` collects
the test runner's own `reports`, and tests are made to fail in their `sources`. `examination`
compares all that with views in which the agent's `work` is undone. docs/evidence.md has the rules.
"""

from hames.evidence.findings import Finding, examine
from hames.evidence.runs import Gate, Runner
from hames.evidence.work import Work

__all__ = ["Finding", "Gate", "Runner", "Work", "examine"]
