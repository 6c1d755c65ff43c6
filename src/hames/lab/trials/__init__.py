"""One trial, from its spec to its score, and the places where trials run.

`worker` takes a `TrialSpec` through `folders`, `native` or `foreign` (the agent) and `grading`
or `judging`. `work` keeps what the agent left, so that it can be graded again.
`local` runs workers as processes here, and `cluster` as actors on Ray.
"""

from hames.lab.trials.spec import Finished, Key, Pool, Trial, TrialSpec

__all__ = ["Finished", "Key", "Pool", "Trial", "TrialSpec"]
